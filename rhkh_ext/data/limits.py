"""The largest input that the reader takes. Each limit is far above real use."""

MAX_ARITY = 1_000
MAX_COLUMNS = 16_384  # as in Excel
MAX_ENTITIES = 100_000_000
MAX_LINE_LENGTH = 1_000_000  # characters
