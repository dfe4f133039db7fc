"""Detectors from transformers that keyhop runs whole, without reading their features."""
