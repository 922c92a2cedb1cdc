"""Moves sweeps between machines as files, and merges shards."""
