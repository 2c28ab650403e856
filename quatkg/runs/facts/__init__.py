"""Completion runs: training, the trained run, its files and its report."""
