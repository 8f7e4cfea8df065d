"""A fitted `AutoGP` as one file: the estimator's own archive, with the preparation and the report beside it."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from widelimit.data.cosine_whitening import Whiten
from widelimit.errors import InputError
from widelimit.gp import archive
from widelimit.gp.auto.calibration import Calibration
from widelimit.gp.auto.encoding import Encoding
from widelimit.gp.auto.expectation import Expectation
from widelimit.gp.auto.fitted import Fitted, Traces
from widelimit.gp.auto.preparation import Preparation
from widelimit.gp.base import restored
from widelimit.gp.classifier import GPClassifier
from widelimit.gp.familiarity import Described, Familiarity
from widelimit.gp.regressor import GPRegressor

NAME = "AutoGP"
ESTIMATORS: dict[str, type[GPClassifier | GPRegressor]] = {"GPClassifier": GPClassifier, "GPRegressor": GPRegressor}
MODEL_PREFIX = "model."
DESCRIPTION_PREFIX = "description_"


def packed(fitted: Fitted, options: dict[str, Any]) -> archive.Contents:
    inner = archive.packed(fitted.model)
    preparation = fitted.preparation
    arrays = {MODEL_PREFIX + name: value for name, value in inner.arrays.items()}
    arrays |= {"offsets": preparation.offsets, "scales": preparation.scales}
    if preparation.whitening is not None:
        arrays |= {"whitening_mean": preparation.whitening.mean_, "whitening_matrices": preparation.whitening.matrices_}
    if fitted.classes is not None:
        arrays["classes"] = np.array(fitted.classes.tolist())
    if fitted.familiarity is not None:
        descriptions, arrays["described_groups"] = fitted.familiarity.training
        arrays |= {f"{DESCRIPTION_PREFIX}{number}": each for number, each in enumerate(descriptions)}
    if fitted.traces:
        arrays |= {name: values for name, values in fitted.traces._asdict().items() if values is not None}
    if isinstance(weights := options["class_weight"], Mapping):  # JSON's keys are text
        options = options | {"class_weight": {str(label): weight for label, weight in weights.items()}}
    header = {
        "format": archive.FORMAT,
        "estimator": NAME,
        "options": options | {"net": options["net"] and options["net"].to_dict()},
        "model": inner.header,
        "given_shape": preparation.given_shape,
        "peak": preparation.peak,
        "expectation": fitted.expectation and asdict(fitted.expectation),
        "summary": fitted.summary,
        "is_complete": fitted.is_complete,
        "headings": fitted.headings,
        "reading": fitted.reading,
        "encoding": fitted.encoding and fitted.encoding.packed(),
        "padding": fitted.padding,
        "targets": fitted.targets,
        "calibration": fitted.calibration,
    }
    return archive.Contents(header, arrays)


def unpacked(contents: archive.Contents) -> tuple[Fitted, dict[str, Any]]:
    """With the estimator's options. The file of a plain classifier or regressor is taken too."""
    header, arrays = contents
    if header["estimator"] != NAME:
        model = restored(ESTIMATORS[header["estimator"]], contents)
        if model.kernel_ is None:
            raise InputError(
                f"its kernel was precomputed, so it takes no images; load it with {header['estimator']}.load"
            )
        shape = model.X_train_.shape[1:]
        preparation = Preparation.fitted(model.X_train_, shape, whitening=None, standardise=False)
        options = {"net": model.net, "input_shape": model.input_shape}
        return Fitted(model, preparation, getattr(model, "classes_", None), headings=model.headings_), options

    own = {name.removeprefix(MODEL_PREFIX): value for name, value in arrays.items() if name.startswith(MODEL_PREFIX)}
    model = restored(ESTIMATORS[header["model"]["estimator"]], archive.Contents(header["model"], own))
    whitening = None
    if "whitening_mean" in arrays:
        whitening = Whiten()
        whitening.mean_ = arrays["whitening_mean"]
        whitening.matrices_ = arrays["whitening_matrices"]
    shapes = tuple(header["given_shape"]), model.X_train_.shape[1:]
    preparation = Preparation(*shapes, float(header["peak"]), arrays["offsets"], arrays["scales"], whitening)
    classes = arrays["classes"] if isinstance(model, GPClassifier) else None
    if classes is not None and classes.shape != model.classes_.shape:
        raise InputError("it is damaged, as its classes and its weights disagree; fit it again")
    stated = (header["expectation"] or {}).items()
    figures: dict[str, Any] = {name: tuple(value) if isinstance(value, list) else value for name, value in stated}
    expectation = Expectation(**figures) if figures else None
    descriptions = [arrays[name] for name in sorted(arrays) if name.startswith(DESCRIPTION_PREFIX)]
    familiarity = Familiarity(partial(Described, descriptions, arrays["described_groups"])) if descriptions else None
    fitted = Fitted(model, preparation, classes, familiarity, expectation, header["summary"], header["is_complete"])
    fitted.reading = dict(header["reading"])
    fitted.headings = list(header.get("headings") or fitted.reading.pop("headings", []))  # where format 2 has them
    fitted.targets = list(header.get("targets", []))
    fitted.padding = header.get("padding")
    if "sketches" in arrays:
        fitted.traces = Traces(arrays["sketches"], arrays.get("labels"))
    if header.get("encoding"):
        fitted.encoding = Encoding.unpacked(header["encoding"])
    if header.get("calibration"):
        temperature, *by_class = header["calibration"]
        fitted.calibration = Calibration(float(temperature), *np.array(by_class, float).reshape(2, len(model.classes_)))
    return fitted, archive.options_of(header)
