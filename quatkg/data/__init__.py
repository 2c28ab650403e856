"""From files and DataFrames to labelled arrays."""
