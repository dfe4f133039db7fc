"""Algorithm 1, with a stand-in for the model that notes what it is given."""

import weakref
from dataclasses import dataclass, replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from footage import encode, pan, read_frames
from keyhop.evaluation.baselines import averaged
from keyhop.layout.sampling import PAPER_SAMPLING, Sampling
from keyhop.runtime.accurate import cell_shifts, walk
from keyhop.runtime.buffer import AccurateStream
from keyhop.runtime.objects import Objects
from keyhop.video.geometry import Size

SIZE = Size(320, 256)
SAMPLING = Sampling(reach=2, gap=3, thresholds=(0.7, 0.9), strides=(1, 2, 3))


@dataclass
class Entry:
    index: int


class Notary:
    def __init__(self, motion_iou=lambda later: 0.8):
        self._motion_iou = motion_iou
        self.extracted, self.alive, self.most_alive, self.supports = 0, weakref.WeakValueDictionary(), 0, {}

    def extract(self, image):
        self.alive[self.extracted] = entry = Entry(self.extracted)
        self.extracted += 1
        self.most_alive = max(self.most_alive, len(self.alive))
        return entry

    def motion_iou(self, earlier, later):
        return self._motion_iou(later.index)

    def detect(self, reference, supports):
        assert all(each.entry.index == reference.index + each.offset for each in supports)
        self.supports[reference.index] = [replace(each, entry=each.entry.index) for each in supports]
        return Objects.none()

    def frames_for(self, index):
        return [support.entry for support in self.supports[index]]


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    """A pan of 4 by 2 pixels a frame, with a cut before frame 30."""
    pictures = pan(30, size=SIZE) + pan(10, size=SIZE, seed=1)
    return read_frames(encode(tmp_path_factory.mktemp("buffer") / "pan.mp4", pictures))


@pytest.fixture(scope="module")
def prepared(frames):
    return list(map(AccurateStream(Notary(), [SIZE], SAMPLING, lookahead=True).prepare, frames))


def delays(notary, frames, prepared, sampling=SAMPLING, lookahead=True):
    """For each answer, its frame and how many frames later it came."""
    stream = AccurateStream(notary, [SIZE], sampling, lookahead=lookahead)
    answered = [
        (answer.frame.index, frame.index)
        for frame, work in zip(frames, prepared, strict=False)
        for answer in stream.push(frame, work)
    ]
    answered += [(answer.frame.index, len(frames) - 1) for answer in stream.finish()]
    return [(index, when - index) for index, when in answered]


@given(
    length=st.integers(1, 40),
    reach=st.integers(1, 3),
    gap=st.integers(1, 12),
    strides=st.tuples(*[st.integers(1, 6)] * 3),
    lookahead=st.booleans(),
)
def test_every_frame_is_answered_once_from_its_own_shot(
    frames, prepared, length, reach, gap, strides, lookahead
):
    sampling, notary = Sampling(reach, gap, (0.7, 0.9), strides), Notary(lambda later: later % 7 / 6)
    order, waits = zip(*delays(notary, frames[:length], prepared, sampling, lookahead), strict=True)
    assert list(order) == list(range(length)) and notary.extracted == length
    assert max(waits) <= sampling.span * lookahead and notary.most_alive <= 2 * sampling.span + 2
    for index in order:
        supports = notary.frames_for(index)
        assert len(supports) == 2 * reach and all((each < 30) == (index < 30) for each in supports)
        assert lookahead or max(supports) <= index


def test_the_strides_before_and_after_follow_the_motion_on_each_side(frames, prepared):
    notary = Notary(lambda later: 0.95 if later <= 15 else 0.5)
    delays(notary, frames, prepared)
    assert notary.frames_for(10) == [7, 13, 4, 16]
    assert notary.frames_for(15) == [12, 16, 9, 17]
    assert notary.frames_for(20) == [19, 21, 18, 22]


def test_the_ends_of_a_shot_repeat_their_last_frame(frames, prepared):
    notary = Notary()
    delays(notary, frames, prepared)
    assert notary.frames_for(0) == [0, 2, 0, 4]
    assert notary.frames_for(28) == [26, 29, 24, 29]
    assert notary.frames_for(31) == [30, 33, 30, 35]


def test_a_live_source_takes_all_its_supports_from_the_past(frames, prepared):
    notary = Notary()
    delays(notary, frames, prepared, lookahead=False)
    assert notary.frames_for(10) == [9, 8, 7, 6]


def test_boxes_and_cells_are_carried_along_the_motion_either_way(frames, prepared):
    notary, box = Notary(), np.array([[0.4, 0.4, 0.6, 0.6]], np.float32)
    delays(notary, frames, prepared)
    for support in notary.supports[10]:
        travel = support.offset * np.array([4, 2])
        assert (walk(box, support.inwards)[-1] - box)[0, :2] * SIZE == pytest.approx(travel, abs=0.7)
        assert 32 * cell_shifts(8, 10, support.outwards)[-1, ::-1, 4, 5] == pytest.approx(-travel, abs=0.7)


@pytest.mark.parametrize("spoil", [lambda each: cv2.GaussianBlur(each, (0, 0), 4), lambda each: each // 5])
def test_blur_and_darkness_are_no_cut(tmp_path, spoil):
    pictures = [spoil(each) if n in (2, 3) else each for n, each in enumerate(pan(6, size=SIZE))]
    stream = AccurateStream(Notary(), [SIZE], SAMPLING, lookahead=True)
    motions = [stream.prepare(frame)[1] for frame in read_frames(encode(tmp_path / "blur.mp4", pictures))]
    assert motions[0] is None and all(motions[1:])


def test_the_papers_table():
    assert [PAPER_SAMPLING.stride_for(each) for each in (0.69, 0.8, 0.91, None)] == [10, 24, 38, 10]
    with pytest.raises(ValueError, match="one more stride"):
        replace(PAPER_SAMPLING, strides=(1, 2))


def test_the_averaging_baseline_smooths_a_box_and_bridges_a_miss():
    def seen(left):
        return Objects.detected(
            np.array([[left, 0, left + 0.5, 1]], np.float32), np.float32([0.9]), np.array([1])
        )

    found = averaged({-1: seen(0.1), 0: Objects.none(), 1: seen(0.2)})
    assert found.boxes == pytest.approx(np.array([[0.15, 0, 0.65, 1]])) and 0.5 < found.scores[0] < 0.9
