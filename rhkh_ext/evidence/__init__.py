"""Evidence: what the training facts say about a query, added to any model's scores."""
