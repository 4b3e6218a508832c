"""Facts as tensors: the hypergraph, batches, queries, indexes and neighbour sampling."""
