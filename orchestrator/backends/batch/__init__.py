"""Gets replies through a provider's half-price batch API."""
