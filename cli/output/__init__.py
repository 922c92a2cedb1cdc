"""Everything that is printed: envelopes, tables, progress and streamed results."""
