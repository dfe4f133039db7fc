"""The networks, in PyTorch. Nothing here is imported to run a bundle."""
