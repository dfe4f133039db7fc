"""Finding and decoding video, as frames with time and motion."""

import os

# On pictures as small as a glance, OpenCV's threads spin for longer than they work, on other streams' cores.
# It reads this when it first shares out work. A program's own `cv2.setNumThreads` still wins.
os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
