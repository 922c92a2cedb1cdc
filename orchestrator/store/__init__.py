"""Sweep folders, their journals, and the databases made from them."""
