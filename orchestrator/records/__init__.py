"""The typed values that all parts share. None of them does I/O."""
