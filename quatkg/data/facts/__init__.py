"""Temporal facts and queries: their columns, labels, time steps and splits."""
