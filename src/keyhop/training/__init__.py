"""Training the temporal modules on unlabelled video."""
