"""Turns the options of a run and the workspace into a checked plan."""
