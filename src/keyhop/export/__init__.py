"""From PyTorch to a bundle of ONNX graphs, each checked against its source."""
