"""Long tables of series, and the graphs that link to their items."""
