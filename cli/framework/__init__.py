"""Turns declared commands into a command line: parsing, help, completion and errors."""
