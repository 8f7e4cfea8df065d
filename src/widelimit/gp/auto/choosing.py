"""From an `AutoGP`'s options and a training set to all that a prediction needs."""

import math
from typing import Any

import numpy as np

from widelimit.errors import InputError, real_number, warn
from widelimit.gp.auto import checks, inputs
from widelimit.gp.auto.calibration import class_weights
from widelimit.gp.auto.conclusion import concluded
from widelimit.gp.auto.costs import Costs
from widelimit.gp.auto.examples import Examples, FromFiles, examined
from widelimit.gp.auto.fitted import Fitted
from widelimit.gp.auto.more_data import with_more_data
from widelimit.gp.auto.options import Options
from widelimit.gp.auto.schedule import Schedule
from widelimit.gp.auto.search import Search
from widelimit.gp.auto.trials import Trials
from widelimit.gp.auto.workspace import Workspace
from widelimit.gp.regressor import GPRegressor
from widelimit.kernels import speed
from widelimit.kernels.exact import ExactKernel
from widelimit.kernels.task import checked_precision, one_kind
from widelimit.model.layers.convolution import Dense
from widelimit.model.network import Network
from widelimit.model.shapes import Shape
from widelimit.support.threads import thread_count

DEFAULT_SECONDS = 60.0


def chosen(auto: Any, given: FromFiles, labels: Any, declared: Any, store: Workspace | None) -> Fitted:
    """`auto` is the estimator, and `declared` are the user's groups."""
    x, encoding, padding = inputs.training_items(given.x, given.headings, auto.input_shape, auto.net)
    seconds, options = _checked_options(auto, x.shape[1:])
    examples = examined(given._replace(x=x), encoding, labels, declared, auto.task, auto.threads)
    examples = examples.thinned() if auto.net is None else examples
    x, y, classes, groups, copies, wild_value = examples
    weights = class_weights(auto.class_weight, classes, y)
    if options.inducing and classes is not None and options.inducing < len(classes):
        raise InputError(f"inducing: {options.inducing} is too few to tell {len(classes)} classes apart; give more")

    costs = _costs(auto, examples, seconds, store)
    seconds = max(seconds - costs.time_factor * given.start_seconds, seconds / 2)
    search = Search(costs, Schedule(seconds, costs.overhead), options)
    outcome = search.run()
    for message in dict.fromkeys(outcome.warnings):
        warn(message)
    if isinstance(outcome.model, GPRegressor):
        outcome.model.posterior_.keep_factors()
    calibration, expected = concluded(outcome.model, examples, search.rounds, weights)
    expected = with_more_data(expected, outcome.squares_left)
    cause = wild_value or checks.lost_detail(x.shape[1:], outcome.preparation.shape)
    remedy = f"check the labels, or give more {examples.noun}s{'' if search.has_tried_all else ' or more `seconds=`'}"
    checks.warn_if_nothing_was_learnt(expected, y, outcome.losses, cause or remedy)

    outcome.model.copies_ = copies
    fitted = Fitted(outcome.model, outcome.preparation, classes, expectation=expected, headings=[*given.headings])
    fitted.encoding, fitted.padding, fitted.calibration = encoding, padding, calibration
    fitted.targets = [*given.targets] if y.shape[1:] == (len({*given.targets}),) else []
    fitted.summary = str(outcome.candidate)
    fitted.is_complete = search.has_tried_all
    fitted.reading = given.reading or {}
    fitted.remember(x, y, groups.held)
    return fitted


def _checked_options(auto: Any, shape: Shape) -> tuple[float, Options]:
    one_kind(auto.kind)
    thread_count(auto.threads)
    if isinstance(auto.net, str):
        raise InputError("net: expected a Network or None; for a precomputed kernel, use GPClassifier or GPRegressor")
    if auto.net is not None:
        kernel = ExactKernel(auto.net, auto.kind, auto.dtype, predicts=True)
        kernel.unpaired_task(shape) if auto.rank else kernel.task(shape)
    seconds = DEFAULT_SECONDS if auto.net is None else math.inf
    if auto.seconds is not None:
        seconds = real_number("seconds", auto.seconds, above=0)
    return seconds, Options.checked(shape, auto.net, auto.whiten, auto.invariance, auto.rank, auto.inducing)


def _costs(auto: Any, examples: Examples, seconds: float, store: Workspace | None) -> Costs:
    is_classification, is_open = examples.classes is not None, auto.net is None
    dtype = checked_precision("float32" if auto.dtype is None and is_open and is_classification else auto.dtype)
    data = examples.x, examples.y, examples.groups, is_classification
    trials = Trials(*data, dtype, auto.kind, auto.threads, store, standardise=is_open)
    if math.isinf(seconds):
        return Costs(trials, time_factor=1.0)
    ExactKernel(Network(Dense()), auto.kind, dtype).matrix(np.ones((1, 1)))  # which compiles before the clock starts
    return Costs(trials, (store or speed).time_factor(dtype))
