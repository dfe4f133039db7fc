"""Rewriting ONNX graphs for lower precision. It needs neither PyTorch nor an inference engine."""
