"""Reads cases where they lie: the files and functions under `sources` in config.yaml."""
