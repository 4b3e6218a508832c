"""The one exception that the command line shows without a traceback."""


class UserError(ValueError):
    """Something the user can put right. The message names the cause and the fix.

    Messages and log lines name an option as its Python keyword in backticks, such as `encoding` or
    `overwrite=True`. The command line shows those as flags.
    """
