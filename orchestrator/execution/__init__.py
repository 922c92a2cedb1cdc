"""Works through a plan: which trial starts next, and what one trial does."""
