"""TensorRT, on pycuda. Nothing here imports PyTorch or ONNX Runtime."""
