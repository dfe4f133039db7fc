"""What the two custom operators are called, in ONNX and in TensorRT's plugin registry alike."""

NAMESPACE = "keyhop"
VERSION = 1
WARP = "KeyhopBilinearWarp"
DEFORM_CONV = "KeyhopDeformConv"
