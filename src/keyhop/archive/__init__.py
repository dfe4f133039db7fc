"""Many inputs in one command: what to call their results, which are finished, and where the rest run."""

import os

# ONNX Runtime reads this as it is imported, and otherwise reports to Microsoft from every worker.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
