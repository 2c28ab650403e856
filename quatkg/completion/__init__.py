"""Temporal knowledge graph completion as pure functions: arrays in, arrays out."""
