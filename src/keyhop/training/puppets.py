"""Jointed shapes to paste over real video: objects whose true boxes are known as they move and cross."""

from dataclasses import dataclass

import cv2
import numpy as np

from keyhop.video.geometry import Size

SUBPIXEL_BITS = 4


@dataclass(frozen=True)
class Limb:
    """A thick line that swings about one end. Lengths are fractions of the puppet's size."""

    anchor: complex
    length: float
    thickness: float
    angle: float
    swing: float = 0.0


@dataclass(frozen=True)
class Puppet:
    limbs: list[Limb]
    texture: np.ndarray
    path: np.ndarray
    """Its centre on each frame, as x + iy in pixels."""
    pose: np.ndarray
    """Its size and rotation on each frame, as a complex factor."""
    gait: np.ndarray
    """[frames, limbs]: how far each limb has swung, from -1 to 1."""

    def draw(self, canvas: np.ndarray, owners: np.ndarray, owner: int, step: int) -> np.ndarray:
        """Paint it, mark its pixels in `owners`, and return its whole box, which may leave the canvas."""
        centre, pose = self.path[step], self.pose[step]
        starts = centre + pose * np.array([limb.anchor for limb in self.limbs])
        angles = [
            limb.angle + limb.swing * phase for limb, phase in zip(self.limbs, self.gait[step], strict=True)
        ]
        ends = starts + pose * np.array([limb.length for limb in self.limbs]) * np.exp(1j * np.array(angles))
        joints = np.stack([starts, ends])[..., None].view(float)
        widths = np.maximum(1, np.rint(abs(pose) * np.array([limb.thickness for limb in self.limbs])))
        reach = widths[:, None] / 2 + 0.5
        box = np.concatenate([(joints - reach).min((0, 1)), (joints + reach).max((0, 1))]) + 0.5

        left, top, right, bottom = (
            (box + np.array([-1, -1, 2, 2])).clip(0, canvas.shape[1::-1] * 2).astype(int)
        )
        if right <= left or bottom <= top:
            return box
        alpha = np.zeros((bottom - top, right - left), np.uint8)
        fixed_point = np.rint((joints - (left, top)) * 2**SUBPIXEL_BITS).astype(int).tolist()
        for start, end, width in zip(*fixed_point, widths, strict=True):
            cv2.line(alpha, start, end, (255,), int(width), cv2.LINE_AA, SUBPIXEL_BITS)
        side = len(self.texture)
        scale = pose / side
        corner = centre - complex(left, top) - scale * side * (0.5 + 0.5j)
        placing = np.array([[scale.real, -scale.imag, corner.real], [scale.imag, scale.real, corner.imag]])
        skin = cv2.warpAffine(self.texture, placing, alpha.shape[::-1], borderMode=cv2.BORDER_REFLECT)
        weight = alpha.astype(np.float32) / 255
        canvas[top:bottom, left:right] = cv2.blendLinear(
            skin, canvas[top:bottom, left:right], weight, 1 - weight
        )
        owners[top:bottom, left:right][alpha > 127] = owner
        return box


def random_puppet(
    random: np.random.Generator,
    cloth: np.ndarray,
    camera: np.ndarray,
    canvas: Size,
    near: complex,
    size: float,
) -> Puppet:
    """A puppet about `size` pixels across that passes `near` a point, on ground that `camera` shifts."""
    frames = len(camera)
    steps = np.arange(frames)
    walks = random.random() < 0.6
    pace = random.choice([0.3, 1, 1, 2])
    speed = min(size * 0.06 * pace * random.uniform(0.1, 1.3), canvas.width / 20)
    heading = speed * np.exp(2j * np.pi * random.random())
    if walks:
        heading = complex(heading.real, heading.imag / 2)
    swerves = np.cumsum(random.normal(size=(frames, 2)) @ [1, 1j]) * speed * (0.06 if walks else 0.2)
    path = np.cumsum(heading + swerves) + camera
    path += near - path[random.integers(frames)]
    turn = random.normal(0, 0.03) + steps * random.normal(0, 0.002 if walks else 0.03 * pace)
    pose = size * np.exp(steps * random.normal(0, 0.01 * pace) + 1j * turn)
    limbs = _walker(random) if walks else _creature(random)
    phases = random.uniform(0, 7, 1 if walks else len(limbs))
    gait = np.sin(0.3 * pace * steps[:, None] + phases) * np.ones(len(limbs))
    return Puppet(limbs, _texture(random, cloth, size), path, pose, gait)


def random_post(random: np.random.Generator, cloth: np.ndarray, camera: np.ndarray, near: complex) -> Puppet:
    """A pole or a sign that stands still in front of everything."""
    size = random.uniform(60, 300)
    bar = Limb(-0.5j, 1, random.uniform(4, 30) / size, np.pi / 2 + random.normal(0, 0.2))
    pose = np.full(len(camera), complex(size))
    return Puppet([bar], _texture(random, cloth, size), near + camera, pose, np.zeros((len(camera), 1)))


def _walker(random: np.random.Generator) -> list[Limb]:
    down, stride, build = np.pi / 2, random.uniform(0.05, 0.45), random.uniform(0.8, 1.25)
    return [
        Limb(-0.44j, 0.02, 0.12, down),
        Limb(-0.25j, 0.24, 0.22 * build, down),
        *(Limb(side * 0.04 + 0.02j, 0.44, 0.1 * build, down, side * stride) for side in (-1, 1)),
        *(Limb(side * 0.09 - 0.28j, 0.3, 0.07, down - side * 0.1, side * stride * 0.7) for side in (-1, 1)),
    ]


def _creature(random: np.random.Generator) -> list[Limb]:
    length, tilt = random.uniform(0, 0.6), random.choice([0, 0, np.pi / 2])
    axis = length * np.exp(1j * tilt)
    body = Limb(-axis / 2, length, random.uniform(0.25, 0.55), tilt)
    return [body] + [
        Limb(
            axis * random.uniform(-0.5, 0.5), *random.uniform([0.3, 0.06, 0, 0], [0.55, 0.18, 2 * np.pi, 0.9])
        )
        for _ in range(random.integers(6))
    ]


def _texture(random: np.random.Generator, cloth: np.ndarray, size: float) -> np.ndarray:
    """A patch of real video, dyed in two colours, one above the other, as clothes are."""
    side = int(np.clip(size, 16, 160))
    texture = cv2.resize(cloth, (side, side), interpolation=cv2.INTER_AREA).astype(np.float32)
    dyes = 255 * random.random((2, 1)) ** 2 + random.normal(0, 20, (2, 3))
    dye = dyes[(np.arange(side) > side // 2).astype(int), None]
    strength = random.uniform(0, 0.8)
    return (texture + strength * (dye - texture)).clip(0, 255).astype(np.uint8)
