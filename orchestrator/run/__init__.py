"""Plans a sweep and carries it out."""
