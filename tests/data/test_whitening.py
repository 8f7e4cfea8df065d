import numpy as np
import pytest
import scipy.fft
from scipy.ndimage import gaussian_filter

import widelimit as wl


def smooth(shape, seed=0):
    noise = np.random.default_rng(seed).normal(size=shape)
    return 3 + gaussian_filter(noise, [0, 0.5] + [1] * (len(shape) - 2))


def by_the_recipe(training, new):
    """One frequency at a time."""
    axes = tuple(range(2, new.ndim))

    def standard(x):
        return np.array([(each - each.mean()) / each.std() for each in x])

    mean = standard(training).mean((0, *axes), keepdims=True)
    seen, spectra = (scipy.fft.dctn(standard(x) - mean, axes=axes, norm="ortho") for x in (training, new))
    for frequency in np.ndindex(new.shape[2:]):
        rows = seen[:, :, *frequency]
        values, vectors = np.linalg.eigh(rows.T @ rows / len(rows) + 0.1 * np.mean(seen**2) * np.eye(rows.shape[1]))
        spectra[:, :, *frequency] = spectra[:, :, *frequency] @ vectors / np.sqrt(values) @ vectors.T
    return np.array([each / np.sqrt(np.mean(each**2)) for each in scipy.fft.idctn(spectra, axes=axes, norm="ortho")])


@pytest.mark.parametrize("shape", [(2, 9), (3, 6, 5), (1, 3, 4, 3)], ids=["signals", "pictures", "volumes"])
def test_against_the_recipe(shape):
    training, new = smooth((30, *shape)), smooth((4, *shape), seed=1)
    whiten = wl.Whiten().fit(training)
    white = whiten.transform(new)
    np.testing.assert_allclose(white, by_the_recipe(training, new), atol=1e-10)
    np.testing.assert_allclose(whiten.transform(new[..., ::-1]), white[..., ::-1], atol=1e-10)
    np.testing.assert_allclose(whiten.transform(1e200 * (new + 5)), white, atol=1e-10)
    flat = wl.Whiten(input_shape=shape).fit(training.reshape(30, -1)).transform(new.reshape(4, -1))
    np.testing.assert_array_equal(flat, white.reshape(4, -1))


def test_blank_images_stay_zero():
    x = smooth((10, 3, 4, 4))
    x[:2] = np.reshape([0, 0.1], (2, 1, 1, 1))
    white = wl.Whiten().fit_transform(x)
    assert not white[:2].any() and np.allclose((white[2:] ** 2).mean((1, 2, 3)), 1)
    assert not wl.Whiten().fit_transform(x[:2]).any()


def test_another_shape_is_refused():
    with pytest.raises(wl.InputError, match=r"\(3, 4, 5\), and the training ones \(3, 4, 4\)"):
        wl.Whiten().fit(smooth((5, 3, 4, 4))).transform(smooth((5, 3, 4, 5)))


def test_flat_images_without_their_shape_are_warned_of(digits):
    with pytest.warns(UserWarning, match="give their input_shape"):
        wl.Whiten().fit(digits[0][:20].reshape(20, 64))
