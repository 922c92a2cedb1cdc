"""The `evals` command: it parses, calls and prints."""
