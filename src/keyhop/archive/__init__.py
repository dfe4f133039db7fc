"""Many inputs in one command: what to call their results, which are finished, and where the rest run."""
