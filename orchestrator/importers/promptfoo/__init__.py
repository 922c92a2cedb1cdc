"""Reads a promptfoo suite, and says the same in our files. All that is known of promptfoo is in here."""
