"""Reads text, YAML, JSON, CSV and workbooks as people save them."""
