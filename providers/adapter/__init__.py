"""A user's own HTTP service as a model, described by adapters/NAME.yaml."""
