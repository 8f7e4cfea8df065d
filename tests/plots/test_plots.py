"""The figures as functions."""

import numpy as np
import pytest

import widelimit as wl


def test_the_surest_mistakes_come_first_and_text_stays_text():
    labels = ["$a", "$a", r"$\b$", "$a"]
    predictions = ["$a", r"$\b$", "$a", r"$\b$"]
    for shape in [(3, 4, 4), (2, 9), (1, 3, 3, 3), (5,)]:
        images = np.random.default_rng(0).random((4, *shape))
        figure = wl.plots.mistakes(images, labels, predictions, probabilities=[0.9, 0.6, 0.8, 0.7])
        assert [axes.get_title().split("\n")[0] for axes in figure.axes] == ["2", "3", "1"]
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert not wl.plots.mistakes(images, labels, labels).axes


def test_a_row_of_the_confusion_matrix_is_a_label():
    (axes,) = wl.plots.confusion(["b", "b", "b", "a"], ["a", "a", "b", "a"]).axes
    assert {text.get_position(): text.get_text() for text in axes.texts} == {(0, 0): "1", (0, 1): "2", (1, 1): "1"}


def test_refusals():
    with pytest.raises(wl.InputError, match="predictions: expected one value for each image"):
        wl.plots.confusion([1, 2], [1])
    with pytest.raises(wl.InputError, match="gaps: expected"):
        wl.plots.gap([0.1])


def test_a_gap_is_drawn_by_rising_width_with_the_bounds_that_are_given():
    net = wl.Network(wl.Dense(), wl.ReLU(), wl.Dense())
    gaps = {width: wl.wasserstein_gap(net, [[1.0]], width=width, seed=0, draws=64) for width in (64, 16)}
    bound = wl.wasserstein_bound(net, [[1.0]], width=64)
    (axes,) = wl.plots.gap(gaps, bounds={64: bound}).axes
    (line,) = (each for each in axes.lines if each.get_label() == "certified bound")
    np.testing.assert_array_equal(line.get_xydata(), [[16, np.nan], [64, bound.certified]])


def test_a_long_caption_keeps_its_words():
    label, said = "immature granulocyte", "a class with a very long name"
    (axes,) = wl.plots.mistakes(np.ones((1, 1, 2, 2)), [label], [said], probabilities=[0.9]).axes
    assert " ".join(axes.get_title().split()) == "0 label immature granulocyte said ... a very long name (90%)"
    assert max(map(len, axes.get_title().splitlines())) <= 20
