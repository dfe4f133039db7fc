"""Users' own detectors: ONNX files, the settings that say how to run them, and Python functions."""
