"""The real peers, in the worker that a benchmark gives them."""

import shlex
from contextlib import closing

import numpy as np
import pytest

import keyhop
from footage import encode
from keyhop.boxes import iou
from keyhop.evaluation.orders import Order, Setup, Worker, peers_folder
from keyhop.evaluation.results_file import read_results
from keyhop.evaluation.sweep import PEERS
from keyhop.evaluation.variants import replayed
from toy_detectors import crossing

FRAMES, INTERVAL = 30, 5
TRUTH, PICTURES = crossing(FRAMES)
# Weak, tiny, the whole picture, and in a corner.
AWKWARD = [
    ((150, 80, 190, 120), 0.06),
    ((5, 5, 6, 6), 0.7),
    ((0, 0, 320, 180), 0.6),
    ((312, 172, 320, 180), 0.55),
]


@pytest.fixture(scope="module")
def worker():
    if not (peers_folder() / "norfair").exists():
        pytest.skip("needs the peers, which `make peers` installs")
    with closing(Worker(peers=True)) as worker:
        yield worker


@pytest.fixture
def order(small_bundle, tmp_path):
    def make(peer, pictures, frames):
        """`frames` holds a list of (box, score) for each frame."""
        results = (
            keyhop.FrameResult(
                n, n / 25, True, [keyhop.Detection(box, score, "cat", 1, 0) for box, score in found]
            )
            for n, found in enumerate(frames)
        )
        (tmp_path / "stored.jsonl").write_text("".join(result.to_json() + "\n" for result in results))
        return Order(
            variants=[replayed(peer=peer, interval=INTERVAL)],
            setup=Setup(bundle=small_bundle.folder, backend="cpu", precision=None),
            videos=[encode(tmp_path / "clip.mp4", pictures)],
            stored=[tmp_path / "stored.jsonl"],
            results=[[tmp_path / "peer.jsonl"]],
        )

    return make


def carried(worker, order):
    assert worker.ask(order).missing is None
    return read_results(order.results[0][0])[0]


@pytest.mark.parametrize("peer", PEERS)
def test_a_peer_gives_the_detectors_boxes_on_key_frames_and_beats_holding_them_between(worker, order, peer):
    frames = [[(red.tolist(), 0.95), (blue.tolist(), 0.9), AWKWARD[0]] for red, blue in TRUTH]
    run = carried(worker, order(peer, PICTURES, frames))
    assert np.flatnonzero(run.keys).tolist() == list(range(0, FRAMES, INTERVAL))
    assert run.found["score"].tolist() == [0.95, 0.9, 0.06] * FRAMES
    boxes = run.found["box"].reshape(FRAMES, 3, 4)[:, :2]
    assert np.array_equal(boxes[run.keys], TRUTH[run.keys])
    held, late = np.repeat(TRUTH[::INTERVAL], INTERVAL, axis=0), slice(-2 * INTERVAL, None)
    assert iou(boxes, TRUTH)[late].mean() > iou(held, TRUTH)[late].mean() + 0.08


@pytest.mark.parametrize("peer", PEERS)
def test_a_blank_picture_awkward_boxes_and_none_at_all_do_not_stop_it(worker, order, peer):
    frames = [AWKWARD] * INTERVAL + [[]] * INTERVAL + [AWKWARD] * 2
    run = carried(worker, order(peer, [np.zeros_like(PICTURES[0])] * len(frames), frames))
    counts = [len(found) for found in run.by_frame(run.found)]
    assert counts[::INTERVAL] == [4, 0, 4] and len(counts) == len(frames)


def test_a_missing_peer_is_named_with_the_way_to_install_it(order, tmp_path, monkeypatch):
    monkeypatch.setenv("KEYHOP_PEERS", str(tmp_path / "my peers"))
    with closing(Worker(peers=True)) as worker:
        for peer in ("Norfair", "KCF"):
            problem, command = worker.ask(order(peer, PICTURES[:1], [[]])).missing.split(" Install it with: ")
            assert problem.startswith(f"{peer} cannot run")
            assert {str(tmp_path / "my peers"), "--no-deps", "norfair"} <= set(shlex.split(command))
