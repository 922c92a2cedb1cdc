"""Searches for a better prompt on the dev split, and tests the one that it chose on the test split."""
