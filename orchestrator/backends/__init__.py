"""Where the work happens: in this process, in a provider's batch jobs, or on a cluster."""
