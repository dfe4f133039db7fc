"""Fitting the shipped TSFA with no labels: spoil the frames, and ask for what the clean ones give."""
