"""Changes the user's files, and leaves the rest of each as it was written."""
