"""A suite's providers as models, with their keys left out."""
