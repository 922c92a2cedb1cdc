"""The vendors' batch APIs. Each method makes one attempt, and raises `CallError` if it fails."""
