"""The user's files: settings, cases, goldens and prompts."""
