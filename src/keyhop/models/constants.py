"""The numbers that graphs are built with, and that the runtime must agree on. This imports no PyTorch."""

MEMORY_STRIDE = 8
"""Glance pixels to a memory cell, which is 16 pixels of the detector's input."""
FEATURE_STRIDE = 32
"""Input pixels to a cell of DETR's features."""
PROPOSALS_PER_SLOT = 6
"""Of each support frame in accurate mode."""
PADDING_LOGIT = -1e4
"""That of the candidates which fill up a picture with too few anchors."""
PROPOSAL_OVERLAP = 0.7
"""The IoU of the RPN's NMS."""
