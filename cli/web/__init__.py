"""The local web app of `evals view`."""
