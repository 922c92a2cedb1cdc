"""Checks that a setup works, outside any sweep."""
