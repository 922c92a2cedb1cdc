"""Calls a model over HTTP, and reads what the response says about errors and limits."""
