"""Everything between an entry point and a provider. Only the names that `evalsweep` exports are public."""
