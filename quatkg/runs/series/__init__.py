"""Factorization runs: the fit, its stream, its scores, its files and its report."""
