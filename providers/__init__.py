"""From a request to a reply, in one attempt. Knows nothing of cases or runs."""
