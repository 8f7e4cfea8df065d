import numpy as np
import pytest

import widelimit as wl
from widelimit.model.network import steps_of


def window(layer, *spatial):
    return steps_of(wl.Network(layer), spatial)[0].window


def test_thesis_example_1_1():
    found = window(wl.Conv(3, stride=2, dilation=2, padding=1), 5, 5)
    for axis in found.axes:
        p, q = np.meshgrid([1, 2, 3], [1, 2], indexing="ij")
        np.testing.assert_array_equal(axis.patch_function() + 1, 2 * q + 2 * p - 4)
    inside = [(at // 5 + 1, at % 5 + 1) for at in found.patches[:, 0] if at < 25]
    assert inside == [(2, 2), (2, 4), (4, 2), (4, 4)]


def test_thesis_example_1_2():
    found = window(wl.Conv(3, padding="valid"), 6)
    assert (found.patches.T + 1).tolist() == [[1, 2, 3], [2, 3, 4], [3, 4, 5], [4, 5, 6]]
    assert found.patch_counter().tolist() == [1, 2, 3, 3, 2, 1]


def test_same_padding_puts_the_odd_cell_at_the_end():
    assert window(wl.Conv(2), 3).patches.tolist() == [[0, 1, 2], [1, 2, 3]]


@pytest.mark.parametrize(
    ("layers", "spatial", "message"),
    [
        ([wl.Conv(1), wl.Conv(5, padding="valid")], (4,), r"layers\[1\].*5.*4.*padding='same'"),
        ([wl.Conv((3, 3, 3))], (4, 4), r"layers\[0\].size.*2 spatial axes"),
        ([wl.Conv(3)], (), "needs spatial axes"),
        ([wl.Residual([wl.Conv(1, stride=2)])], (4,), r"layers\[0\].*2.*4"),
        ([wl.Conv(1, padding=10**6)], (4, 4), "limit"),
    ],
)
def test_shapes_that_do_not_fit(layers, spatial, message):
    with pytest.raises(wl.InputError, match=message):
        steps_of(wl.Network(*layers), spatial)
