"""HOTA, IDF1 and MOTA of the confident detections, combined over videos as TrackEval combines them."""

import motrics
import numpy as np

from keyhop.boxes import best_pairs, iou
from keyhop.evaluation.pool import Pool, split_by
from keyhop.runtime.objects import CONFIDENT

PROTOCOL = f"MOTChallenge, on detections that score at least {CONFIDENT}"
NAMES = ("hota", "deta", "assa", "idf1", "mota")


def track_scores(pool: Pool) -> dict[str, float]:
    """In percent, as the mean over classes."""
    videos = int(max(pool.truth["video"].max(initial=0), pool.found["video"].max(initial=0))) + 1
    scores = []
    for _, found, truth in pool.by_class():
        tables = (split_by(table, "video", videos) for table in (found[found["score"] >= CONFIDENT], truth))
        clips = [(ours, theirs) for ours, theirs in zip(*tables, strict=True) if len(ours) or len(theirs)]
        scores.append(_combined([_evaluate(*clip) for clip in clips]))
    return dict(zip(NAMES, (100 * np.mean(scores, axis=0)).tolist(), strict=True))


def _as_frames(table: np.ndarray, frames: np.ndarray) -> tuple[list[list[int]], list[np.ndarray]]:
    """The ids and boxes on each of `frames`. A box with no track is a track of its own."""
    alone = table["track"].max(initial=0) + 1 + np.arange(len(table))
    ids = np.where(table["track"] < 0, alone, table["track"]).tolist()
    boxes = np.ascontiguousarray(table["box"])
    spans = _spans(table, frames)
    return [ids[span] for span in spans], [boxes[span] for span in spans]


def _spans(table: np.ndarray, frames: np.ndarray) -> list[slice]:
    starts, ends = (np.searchsorted(table["frame"], frames, side).tolist() for side in ("left", "right"))
    return list(map(slice, starts, ends))


def _evaluate(found: np.ndarray, truth: np.ndarray) -> motrics.EvaluationResult:
    kept = np.ones(len(found), bool)
    distracting = np.unique(truth["frame"][truth["distractor"]])
    for ours, theirs in zip(_spans(found, distracting), _spans(truth, distracting), strict=True):
        rows, columns = best_pairs(iou(found["box"][ours, None], truth["box"][theirs]), least=0.5)
        kept[ours][rows[truth["distractor"][theirs][columns]]] = False
    frames = np.union1d(found["frame"], truth["frame"])
    true, predicted = (_as_frames(table, frames) for table in (truth[~truth["ignored"]], found[kept]))
    return motrics.evaluate(motrics.Frames(*true), motrics.Frames(*predicted))


def _combined(results: list[motrics.EvaluationResult]) -> list[float]:
    hits, misses, extras, association = np.array(
        [
            (each.hota_tp_alphas, each.hota_fn_alphas, each.hota_fp_alphas, each.assa_alphas)
            for each in (result.hota for result in results)
        ]
    ).swapaxes(0, 1)
    deta = hits.sum(0) / (hits + misses + extras).sum(0).clip(1)
    assa = (association * hits).sum(0) / hits.sum(0).clip(1)
    true, predicted, kept = (
        sum(getattr(result.identity, count) for result in results) for count in ("num_gt", "num_pred", "idtp")
    )
    errors = sum(
        each.num_misses + each.num_false_positives + each.num_switches
        for each in (result.clear for result in results)
    )
    return [
        np.sqrt(deta * assa).mean(),
        deta.mean(),
        assa.mean(),
        2 * kept / (true + predicted),
        1 - errors / true,
    ]
