"""Finds what is wrong with a setup, a scorer or a case, outside any sweep."""
