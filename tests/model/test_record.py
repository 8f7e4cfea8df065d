"""Layers, activations and correlations as records."""

import dataclasses
import inspect

import numpy as np
import pytest

import widelimit as wl
from widelimit.model.record import BUILT_IN


@pytest.mark.parametrize("cls", [*BUILT_IN.values(), wl.Activation])
def test_the_signature_is_the_fields(cls):
    assert set(inspect.signature(cls).parameters) == {field.name for field in dataclasses.fields(cls)}
    assert cls.__name__ in wl.__all__


@pytest.mark.parametrize(("record", "field"), [(wl.Dense(), "weight_var"), (wl.RBF(1), "lengthscale")])
def test_records_are_frozen(record, field):
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(record, field, 2.0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: wl.Dense(W_std=1.5), r"Dense\(W_std=...\).*its square as weight_var"),
        (lambda: wl.Conv(3, b_std=0.1), "its square as bias_var"),
        (lambda: wl.Conv(kernel_size=3), "calls this size"),
        (lambda: wl.Conv(3, strides=2), "did you mean 'stride'"),
        (lambda: wl.Conv(3, out_channels=8), "no width"),
        (lambda: wl.Conv(64, 3), "no width"),
        (lambda: wl.Dense(10), "no width"),
        (lambda: wl.LeakyReLU(negative_slope=0.1), "calls this slope"),
        (lambda: wl.RBF(length_scale=2), "did you mean 'lengthscale'"),
        (lambda: wl.ReLU(inplace=True), r"ReLU\(inplace=...\).*choices: none"),
        (lambda: wl.AvgPool(2, 2), "by position it takes size; give stride and padding by name"),
        (lambda: wl.RBF(), "RBF: it needs its lengthscale"),
    ],
)
def test_habits_from_other_libraries(make, message):
    with pytest.raises(wl.InputError, match=message) as caught:
        make()
    assert isinstance(caught.value, TypeError)


@pytest.mark.filterwarnings("error")
def test_values_are_normalised():
    assert wl.RBF(np.float32(2)) == wl.RBF(2)
    with pytest.raises(wl.InputError, match="padding_mode"):
        wl.Conv(3, padding="CIRCULAR")


@pytest.mark.parametrize("cls", BUILT_IN.values())
def test_no_record_takes_a_new_attribute(cls):
    with pytest.raises(dataclasses.FrozenInstanceError):
        object.__new__(cls).slope = 1.0
