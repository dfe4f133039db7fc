"""`keyhop serve`: cameras, events, sinks and HTTP."""
