"""Training keeps its frames as JPEG files. Channels come out in the order that they went in."""

import cv2
import numpy as np


def packed(picture: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", picture)[1].tobytes()


def unpacked(jpeg: bytes) -> np.ndarray:
    return np.asarray(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR))
