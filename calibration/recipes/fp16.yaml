# Only finds the layers that would overflow on your video, and keeps them in FP32.
precision: fp16
budget: 1
