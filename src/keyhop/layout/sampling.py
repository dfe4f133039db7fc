"""TSFA's temporal-adaptive sampling (section 3.2): which frames support a reference frame."""

from bisect import bisect
from dataclasses import dataclass

MOST_SPAN = 256


@dataclass(frozen=True)
class Sampling:
    reach: int
    """K: the supports on each side. The weights fix it."""
    gap: int
    """e: the frames between the two that the stride predictor compares."""
    thresholds: tuple[float, ...]
    """The motion IoUs that part fast from slow, rising."""
    strides: tuple[int, ...]
    """One for each range of motion IoU, the fastest first."""

    def __post_init__(self) -> None:
        if len(self.strides) != len(self.thresholds) + 1 or list(self.thresholds) != sorted(self.thresholds):
            raise ValueError("there must be rising thresholds, and one more stride than thresholds")
        if min(self.reach, self.gap, *self.strides) < 1 or self.span > MOST_SPAN:
            raise ValueError(f"supports must lie from 1 to {MOST_SPAN} frames away")

    @property
    def span(self) -> int:
        """The most frames between a reference frame and any that it needs."""
        return max(self.reach * max(*self.strides, 2), self.gap)

    def stride_for(self, motion_iou: float | None) -> int:
        """The shortest where the motion is unknown, as at either end of a shot."""
        return min(self.strides) if motion_iou is None else self.strides[bisect(self.thresholds, motion_iou)]

    def offsets(self, before: int, after: int | None, past: int, future: int) -> list[int]:
        """The 2K supports, in frames from the reference, in a shot that has `past` and `future` frames.

        `before` and `after` are the strides. With no `after` all lie in the past, over the same span.
        """
        steps = range(1, self.reach + 1)
        if after is None:
            wanted = [-step * ((before + 1) // 2) for step in range(1, 2 * self.reach + 1)]
        else:
            wanted = [offset for step in steps for offset in (-step * before, step * after)]
        return [max(-past, min(offset, future)) for offset in wanted]


MOTION_THRESHOLDS = (0.7, 0.9)
PAPER_SAMPLING = Sampling(reach=1, gap=10, thresholds=MOTION_THRESHOLDS, strides=(10, 24, 38))
