"""What `evals view` shows beyond a report: history, progress, paging, search, labelling and edits."""
