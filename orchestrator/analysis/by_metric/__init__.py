"""Comparisons and gates that go by a metric in place of the score."""
