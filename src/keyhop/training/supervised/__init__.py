"""`keyhop train`: the papers' presets, on labelled video."""
