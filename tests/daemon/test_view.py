import cv2
import numpy as np
import pytest

from footage import texture
from keyhop.daemon.view import ViewWatch

GROUND, OTHER = texture(1000, 600), texture(400, 224, seed=1)


def shot(x=0.0, zoom=1.0):
    matrix = cv2.getRotationMatrix2D((200, 112), 0, zoom) - [[0, 0, x], [0, 0, 0]]
    return cv2.warpAffine(GROUND, matrix, (400, 224), borderMode=cv2.BORDER_REFLECT)


def bus(front):
    picture = shot()
    picture[30:200, max(0, front - 300) : front] = OTHER[30:200, max(0, 300 - front) : 300]
    return picture


def verdicts(pictures, rate=10):
    watch, random = ViewWatch(), np.random.default_rng(0)
    noisy = ((each + random.normal(0, 3, each.shape[:2])[..., None]).clip(0, 255) for each in pictures)
    return [watch.is_moving(each.astype(np.uint8), n / rate) for n, each in enumerate(noisy)]


@pytest.mark.parametrize(
    "move",
    [
        lambda n: shot(x=8 * n),
        lambda n: shot(x=n),
        lambda n: shot(zoom=1 + n / 100),
        lambda n: shot(zoom=1 - n / 100),
        lambda n: shot(x=500),
    ],
    ids=["pan", "slow pan", "zoom in", "zoom out", "jump"],
)
def test_a_move_is_seen_soon_and_lasts_until_the_view_has_rested(move):
    seen = verdicts([shot()] * 3 + [move(n) for n in range(1, 21)] + [move(20)] * 35)
    assert not any(seen[:3]) and all(seen[11:24]) and not seen[-1]


@pytest.mark.parametrize("start", range(3, 8))
def test_a_pan_is_seen_on_its_first_frame_whenever_it_starts(start):
    assert verdicts([shot()] * start + [shot(x=8)], rate=25) == [False] * start + [True]


@pytest.mark.parametrize(
    "change",
    [
        lambda n: bus(10 * n),
        lambda n: shot(x=2 * np.sin(n)),
        lambda n: shot() * (0.3 if n // 5 % 2 else 1.3),
        lambda n: shot() * (n // 10 % 2),
        lambda n: cv2.resize(shot(), (320, 240)),
    ],
    ids=["bus", "wind", "light", "lights out", "size"],
)
def test_other_changes_are_no_move(change):
    assert not any(verdicts([shot()] * 2 + [change(n) for n in range(1, 40)]))
