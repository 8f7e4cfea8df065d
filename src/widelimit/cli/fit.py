"""`widelimit fit`."""

import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import widelimit as wl
from widelimit.cli.display import Report, table
from widelimit.cli.forecast import size_check
from widelimit.cli.loading import Loading
from widelimit.cli.options import Data, Groups, Readout, Threads, load_model
from widelimit.cli.outputs import check_output
from widelimit.cli.predictions import MOST_TABULATED, balance_text, recall_table
from widelimit.errors import InputError, one_of, real_number, whole_number
from widelimit.kernels.exact import ExactKernel
from widelimit.kernels.task import one_kind
from widelimit.model.network import reads_packed_items
from widelimit.model.presets import PRESETS
from widelimit.support.progress import duration

if TYPE_CHECKING:
    from widelimit.gp.auto.expectation import Expectation
    from widelimit.gp.auto.fitted import Fitted

MODEL_HELP = f"Fit this network as it is: a TOML file, or a preset ({', '.join(PRESETS)})."
WEIGHT_HELP = "balanced counts every class alike, however rare, so that rare ones are found more often."
WORK_SUFFIX = ".work"
START_SECONDS = 2.0  # to load the libraries and the compiled engine
CHOSEN = "chosen"


def fit(
    data: Data,
    *,
    output: Annotated[Path, Option("--output", "-o", help="The file that will hold the model, such as model.npz.")],
    model: Annotated[str | None, Option(help=MODEL_HELP, show_default=CHOSEN)] = None,
    seconds: Annotated[float | None, Option(help="The budget.", show_default="60, or no limit with --model")] = None,
    task: Annotated[str | None, Option(help="classification or regression.", show_default="by the labels")] = None,
    class_weight: Annotated[str | None, Option(help=WEIGHT_HELP)] = None,
    groups: Groups = None,
    whiten: Annotated[bool | None, Option(help="Whether to whiten the images.", show_default=CHOSEN)] = None,
    invariance: Annotated[str, Option(help="flip, none or auto: whether mirror images are alike.")] = "auto",
    inducing: Annotated[int | None, Option(help="How many inducing points to use.", show_default=CHOSEN)] = None,
    rank: Annotated[int | None, Option(help="Use features throughout, of this rank.", show_default=CHOSEN)] = None,
    readout: Readout = None,
    kind: Annotated[str, Option(help="nngp or ntk.")] = "nngp",
    dtype: Annotated[str | None, Option(help="float64 or float32.", show_default=CHOSEN)] = None,
    threads: Threads = None,
    loading: Loading,
) -> Report:
    """Choose a model for labelled data within a budget of time, and keep it in a file. A killed fit resumes."""
    from widelimit.gp.auto.applying import reading_of, target_names
    from widelimit.gp.auto.calibration import BALANCED
    from widelimit.gp.auto.examples import FromFiles
    from widelimit.gp.auto.workspace import workspace
    from widelimit.gp.targets import TASKS

    start = time.perf_counter()
    check_output(output, None, data, loading.labels, Path(model) if model else None)
    if readout and not model:
        raise InputError("--readout replaces that of --model; name a model, or leave the readout to be chosen")
    net = None if model is None else load_model(model, readout, "name a network; -o names the file to write")
    flips = one_of("invariance", invariance, ("auto", "flip", "none"))
    estimator = wl.AutoGP(
        net,
        seconds=None if seconds is None else real_number("seconds", seconds, above=0),
        task=None if task is None else one_of("task", task, TASKS),
        class_weight=None if class_weight is None else one_of("class_weight", class_weight, [BALANCED]),
        whiten="auto" if whiten is None else whiten,
        invariance=None if flips == "none" else flips,
        inducing=None if inducing is None else whole_number("inducing", inducing),
        rank=None if rank is None else whole_number("rank", rank),
        kind=kind,
        dtype=dtype,
        threads=threads,
    )
    kernel = ExactKernel(net or wl.Network(wl.Dense()), one_kind(kind), dtype, threads=threads)
    check = size_check(kernel, rank=estimator.rank) if net else lambda shape: None  # a search suits any size
    loading = _suited(loading, net)
    with workspace(output.with_name(output.name + WORK_SUFFIX)) as store:
        loaded, labels = loading.load_labelled(data, check, takes_any=True, groups=groups)
        images = loaded.data
        reading = reading_of(asdict(loading) | {"groups": groups}, loaded)
        targets = target_names(loading.label_column)
        given = FromFiles(images.images, loaded.headings, images.sources, reading, START_SECONDS, targets)
        estimator.set_params(task=estimator.task or loaded.task, store=store)
        estimator.fit(given, labels, groups=images.groups).save(output)
    took = time.perf_counter() - start

    choice = estimator.choice_
    expected = estimator.expected_
    assert expected is not None
    is_complete = estimator.fitted_.is_complete
    result: dict[str, Any] = {"output": output, "task": estimator.task_, "images": len(labels)}
    if hasattr(estimator, "classes_"):
        result["classes"] = estimator.classes_.tolist()
    result["choice"] = vars(choice) | {"net": choice.net.to_dict()}
    result |= {expected.metric: expected.value, "standard_error": expected.standard_error}
    result |= {"leave_one_out": expected.leave_one_out, "seconds": took, "complete": is_complete}
    result |= {"holds_for": expected.holds_for, "copies": estimator.copies_}
    result["with_twice_the_data"] = twice = expected.with_twice_the_data
    lines: list[Any] = [
        f"{'Fitted' if net else 'Chose'} the {choice.summary}, in {duration(took)}.",
        expectation_text(expected),
    ]
    if twice is not None:
        now, then = (
            format(each, ".1%" if expected.metric == "accuracy" else ".3g") for each in (expected.value, twice)
        )
        gain = "gain little" if then == now else f"make that about {then}"
        lines.append(f"Twice the data would {gain}, by a heuristic.")
    figures, parts = _in_detail(estimator.fitted_, expected)
    result |= figures
    lines += parts
    if expected.misses_rare_classes and class_weight is None:
        lines.append("--class-weight balanced finds rare classes more often, at the cost of more false alarms.")
    if groups is None:
        items = f"{estimator.fitted_.noun}s"
        lines.append(
            f"If several {items} come from one person, device or place, --groups gives the figure for new ones."
        )
    if net is None:
        lines.append("More time would gain nothing." if is_complete else "More --seconds may give a better model.")
    return Report(result, [*lines, f"The model is in {output}; use it with: widelimit predict {output} DATA"])


def expectation_text(expected: "Expectation") -> str:
    if expected.metric == "accuracy":
        figure = f"an accuracy of {expected.value:.1%} (standard error {expected.standard_error:.1%})"
    else:
        figure = f"a root-mean-square error of {expected.value:.3g} (standard error {expected.standard_error:.2g})"
    return f"Expect {figure} on {expected.holds_for}."


def _in_detail(model: "Fitted", expected: "Expectation") -> tuple[dict[str, Any], list[Any]]:
    """The figures of each class or target: for the JSON, and to print."""
    balanced, error = expected.balanced_accuracy, expected.balanced_standard_error
    if model.classes is not None and balanced is not None and error is not None:
        figures = {"recalls": expected.recalls, "balanced_accuracy": balanced, "balanced_standard_error": error}
        recalls = recall_table(model.classes.tolist(), expected.recalls, "expected recall")
        return figures | {"auc": expected.auc}, [
            *recalls,
            f"The expected {balance_text(balanced, error, expected.auc)}.",
        ]
    if len(expected.rmse_of_each) < 2:
        return {}, []
    rows = list(zip(model.targets or range(1, len(expected.rmse_of_each) + 1), expected.rmse_of_each))
    parts = [table(["target", "expected root-mean-square error"], rows)] * (len(rows) <= MOST_TABULATED)
    return {"targets": [{"name": name, "rmse": rmse} for name, rmse in rows]}, parts


def _suited(loading: Loading, net: wl.Network | None) -> Loading:
    """Pictures get one size: the network's, if it was made for one."""
    if net and reads_packed_items(net):
        return loading.suited_to(net)
    made_for = net.input_shape if net else None
    size = f"{made_for[1]}x{made_for[2]}" if made_for and len(made_for) == 3 else "auto" if net else "median"
    return replace(loading.suited_to(net) if net else loading, resize=loading.resize or size)
