"""`make gpu-check`: the plugins and the modes on a real GPU, with random weights and no TensorRT."""
