"""What stored runs show: comparisons, gates and reports."""
