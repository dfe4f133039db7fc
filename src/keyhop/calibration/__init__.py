"""FP16 and INT8, calibrated on the user's own video."""
