"""From a case and a reply to a score."""
