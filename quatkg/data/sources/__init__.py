"""Published and synthetic data sets."""
