"""Synthetic sets that are hard to classify, and the ways in which a picture comes to be in a set twice."""

import io

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter


def smooth_noise(rng, count, channels=3):
    values = gaussian_filter(rng.normal(size=(count, channels, 12, 12)), (0, 0.8, 1.2, 1.2))
    return values / values.std()


def photographs(count):
    """In [0, 1], with five classes that show faintly."""
    rng = np.random.default_rng(0)
    labels = np.arange(count) % 5
    patterns = smooth_noise(rng, 5)
    patterns = (patterns + patterns[..., ::-1]) / 2
    return np.clip(0.5 + 0.15 * (0.25 * patterns[labels] + smooth_noise(rng, count)), 0, 1), labels


def people(count, recordings):
    """Signals, their labels and their people. A person has one label, and a look that no other has."""
    rng = np.random.default_rng(0)
    person = np.arange(count).repeat(recordings)
    looks = 0.2 * rng.normal(size=(2, 1, 60))[np.arange(count) % 2] + rng.normal(size=(count, 1, 60))
    return looks[person] + 1.1 * rng.normal(size=(len(person), 1, 60)), person % 2, person


def through_pillow(x, change):
    pictures = (np.moveaxis(x, 1, -1) * 255).round().astype(np.uint8)
    return np.moveaxis([np.asarray(change(Image.fromarray(each))) for each in pictures], -1, 1) / 255


def as_jpeg(picture):
    picture.save(file := io.BytesIO(), "JPEG", quality=95)
    return Image.open(file)


ALTERATIONS = {
    "mirrored": lambda x: x[..., ::-1],
    "resized": lambda x: through_pillow(x, lambda picture: picture.resize((9, 9)).resize(picture.size)),
    "saved again": lambda x: through_pillow(x, as_jpeg),
    "brighter": lambda x: np.minimum(1.1 * x + 0.03, 1),
    "noisier": lambda x: x + np.random.default_rng(1).normal(size=x.shape) * 3 / 255,
}
