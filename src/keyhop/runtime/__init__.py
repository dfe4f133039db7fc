"""The scheduler, memory state and tracks, written once for all backends."""
