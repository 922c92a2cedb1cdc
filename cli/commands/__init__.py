"""One file a noun. Each imports the orchestrator inside its functions, so that help stays quick."""
