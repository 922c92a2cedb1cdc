"""One request to a model: its cost, its place in the queue, and its retries."""
