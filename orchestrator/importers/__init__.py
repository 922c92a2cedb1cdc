"""Brings other tools' suites over as ordinary use cases."""
