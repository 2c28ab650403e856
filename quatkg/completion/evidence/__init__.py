"""The re-ranker: scores an embedding model's best answers again, from the facts near each one."""
