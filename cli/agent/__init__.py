"""What an agent needs to drive `evals` unaided. All of it is derived from the registry."""
