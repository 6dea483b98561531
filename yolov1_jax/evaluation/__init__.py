"""Scoring: average precision, result files and the report."""
