"""Scores models against popularity baselines: evaluate, compare, tune and the report."""
