"""Decoding to frames with time and motion, and writing video."""
