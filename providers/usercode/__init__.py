"""Runs the user's own functions and commands, always in other processes."""
