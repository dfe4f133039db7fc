"""Noticing that the camera itself pans or zooms, which moves the scene under its zones and lines."""

import cv2
import numpy as np

from keyhop.video.geometry import Size

THUMBNAIL = Size(192, 120)
CELL = 24
"""Each cell of this many pixels gives one landmark, so that no object or caption can outvote the rest."""
WINDOW = (11, 11)
LEAST_LANDMARKS = 10
LEAST_CORNER = 1e-3
"""Above what sensor noise gives."""
FAINTEST = 4
"""Grey levels of detail below which there is more of the encoder than of the scene."""
SHIFT = 0.012 * THUMBNAIL.width
"""How far the picture must move. Less is a mast in the wind."""
SETTLE_SECONDS = 3.0
REFRESH_SECONDS = 30.0
LOOK_SECONDS = 0.3
"""Between looks at the landmarks, unless the picture is stirred."""
STIRRED_SHARE, STIRRED_LEVELS = 0.2, 8


class ViewWatch:
    """Follows landmarks from a reference picture, so that a slow pan adds up and a shake does not."""

    def __init__(self) -> None:
        self._reference = np.empty(0, np.uint8)
        self._landmarks = np.empty((0, 2), np.float32)
        self._taken_at = self._moved_at = self._looked_at = -np.inf
        self._sample: np.ndarray = np.empty(0, np.uint8)

    def is_moving(self, glance: np.ndarray, now: float) -> bool:
        """Takes each frame, as small RGB. A view is moving until it has rested for a while."""
        sample = cv2.resize(glance, THUMBNAIL.shrunk(6), interpolation=cv2.INTER_NEAREST)
        # Only the start of a move is urgent, since it must hold back this very frame's events.
        if now - self._looked_at >= LOOK_SECONDS or (not self._has_moved(now) and self._is_stirred(sample)):
            self._looked_at, self._sample = now, sample
            look = self._refer_to if len(self._landmarks) < LEAST_LANDMARKS else self._compare
            look(_detail(glance), now)
        return self._has_moved(now)

    def _has_moved(self, now: float) -> bool:
        return now - self._moved_at < SETTLE_SECONDS

    def _is_stirred(self, sample: np.ndarray) -> bool:
        changed = np.count_nonzero(cv2.absdiff(sample, self._sample) > STIRRED_LEVELS)
        return bool(changed > STIRRED_SHARE * sample.size)

    def _compare(self, picture: np.ndarray, now: float) -> None:
        count = len(self._landmarks)
        found, tracked, misfit = cv2.calcOpticalFlowPyrLK(
            self._reference, picture, self._landmarks, None, winSize=WINDOW, maxLevel=1
        )
        matched = (tracked[:, 0] == 1) & (misfit[:, 0] < 0.55 * self._contrasts)
        before, after = self._landmarks[matched], found[matched]
        distances = np.linalg.norm(after - before, axis=1)
        still = distances < 1
        if still.sum() >= 0.7 * count:
            moved, worn = False, False
        elif matched.sum() < 0.15 * count:
            # All is new, unless there is nothing to see, as when the lights go out.
            moved = worn = len(_landmarks(picture)) >= LEAST_LANDMARKS
        else:
            fit, agreeing = cv2.estimateAffinePartial2D(before, after, ransacReprojThreshold=1)
            if fit is None:
                return self._refer_to(picture, now)
            agrees = agreeing[:, 0] == 1
            shift = np.sort(distances[agrees])[round(0.7 * (agrees.sum() - 1))]
            # A bus that fills most of the picture still leaves some of the background where it was.
            moved = shift > SHIFT and agrees.sum() >= 0.3 * count and (still & ~agrees).sum() < 0.2 * count
            worn = agrees.sum() < 0.4 * count
        if moved:
            self._moved_at = now
        if moved or worn or (now - self._taken_at > REFRESH_SECONDS and matched.any()):
            self._refer_to(picture, now)

    def _refer_to(self, picture: np.ndarray, now: float) -> None:
        self._reference, self._landmarks, self._taken_at = picture, _landmarks(picture), now
        columns, rows = self._landmarks.astype(int).T
        self._contrasts = cv2.blur(np.abs(picture.astype(np.float32) - 128), WINDOW)[rows, columns]


def _detail(glance: np.ndarray) -> np.ndarray:
    """The picture without its lighting: grey about 128, with an even contrast."""
    grey = cv2.cvtColor(glance, cv2.COLOR_RGB2GRAY)
    smooth = cv2.resize(cv2.blur(grey, (3, 3)) if grey.shape[1] > THUMBNAIL.width else grey, THUMBNAIL)
    detail = cv2.GaussianBlur(smooth, (3, 3), 0).astype(np.float32) - cv2.blur(smooth, (15, 15))
    # Place by place, or a bright car would change how the whole road looks.
    contrast = np.maximum(cv2.blur(np.abs(detail), (21, 21)), FAINTEST)
    return cv2.convertScaleAbs(detail / contrast, alpha=16, beta=128)


def _landmarks(picture: np.ndarray) -> np.ndarray:
    """[N, 2]: the best corner of each cell that has one."""
    columns, rows = THUMBNAIL.shrunk(CELL)
    strength = np.zeros(picture.shape, np.float32)
    strength[6:-6, 6:-6] = cv2.cornerMinEigenVal(picture, 7)[6:-6, 6:-6]
    cells = strength.reshape(rows, CELL, columns, CELL).swapaxes(1, 2).reshape(rows, columns, -1)
    y, x = np.array(np.divmod(cells.argmax(-1), CELL)) + CELL * np.indices((rows, columns))
    return np.dstack([x, y])[cells.max(-1) > LEAST_CORNER].astype(np.float32)
