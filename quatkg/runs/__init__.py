"""Whole runs: configs, the training loop, workdirs and trained models."""
