"""Parses, calls and prints. The only package that prints or exits."""

__version__ = "0.1.0"
