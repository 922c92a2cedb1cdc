"""Metrics other than the score: their names, the class of an output, and each value with its interval."""
