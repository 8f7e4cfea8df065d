"""The ways in which a picture comes to be in a set twice. Images are (n, channels, height, width), in [0, 1]."""

import io

import numpy as np
from PIL import Image


def through_pillow(x: np.ndarray, change) -> np.ndarray:
    pictures = (np.moveaxis(x, 1, -1) * 255).round().astype(np.uint8)
    changed = [np.asarray(change(Image.fromarray(each.squeeze()))).reshape(each.shape) for each in pictures]
    return np.moveaxis(changed, -1, 1) / 255


def as_jpeg(picture: Image.Image, quality: int) -> Image.Image:
    picture.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def shrunk_and_enlarged(picture: Image.Image) -> Image.Image:
    return picture.resize([round(0.75 * side) for side in picture.size]).resize(picture.size)


def shifted(x: np.ndarray) -> np.ndarray:
    """By a sixteenth of the width."""
    step = max(x.shape[-1] // 16, 1)
    return np.pad(x, [(0, 0), (0, 0), (0, 0), (step, 0)], mode="edge")[..., :-step]


KINDS = {
    "mirrored": lambda x, rng: x[..., ::-1],
    "turned": lambda x, rng: np.rot90(x, axes=(2, 3)),
    "resized": lambda x, rng: through_pillow(x, shrunk_and_enlarged),
    "JPEG 95": lambda x, rng: through_pillow(x, lambda picture: as_jpeg(picture, 95)),
    "JPEG 60": lambda x, rng: through_pillow(x, lambda picture: as_jpeg(picture, 60)),
    "brighter": lambda x, rng: np.minimum(1.1 * x + 0.03, 1),
    "noisier": lambda x, rng: np.clip(x + rng.normal(size=x.shape) * 8 / 255, 0, 1),
    "shifted": lambda x, rng: shifted(x),
}
