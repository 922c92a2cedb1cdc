"""Everything between the command line and a provider. Not an import API."""
