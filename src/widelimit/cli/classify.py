"""`widelimit classify`."""

import time
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from widelimit.cli.display import Report
from widelimit.cli.flags import with_flags
from widelimit.cli.forecast import announce_kernels, approximation_report, check_with_rank, telling_of_rank
from widelimit.cli.loading import Loading
from widelimit.cli.options import (
    Approximating,
    Cluster,
    Computing,
    Data,
    Groups,
    Inducing,
    Model,
    OnlyClasses,
    Readout,
    Shuffle,
    Store,
    Whitening,
    load_model,
)
from widelimit.cli.outputs import check_output
from widelimit.cli.predictions import known_text, unfamiliar_text, write_predictions
from widelimit.data.contents import SPLITS
from widelimit.data.items import noun_of
from widelimit.errors import InputError, one_of, real_number, whole_number
from widelimit.support.progress import duration

TEST_HELP = "Images to predict. Without them, DATA is cross-validated."


def classify(
    model: Model,
    data: Data,
    test_data: Annotated[Path | None, Argument(metavar="[TEST]", help=TEST_HELP)] = None,
    *,
    test: Annotated[Path | None, Option(help="The same as TEST.")] = None,
    test_split: Annotated[str, Option(help="As --split, for TEST.")] = "test",
    test_limit: Annotated[int | None, Option(help="As --limit, for TEST.")] = None,
    test_labels: Annotated[Path | None, Option(help="As --labels, for TEST.")] = None,
    folds: Annotated[int, Option(help="For cross-validation.")] = 4,
    shuffle: Shuffle = True,
    groups: Groups = None,
    task: OnlyClasses = None,
    noise: Annotated[
        float | None, Option(help="Relative to the kernel's diagonal.", show_default="by leave-one-out")
    ] = None,
    predictions: Annotated[Path | None, Option(help="Write each image's prediction to this .csv file.")] = None,
    readout: Readout = None,
    inducing: Inducing = None,
    store: Store = None,
    memory: Annotated[
        float | None, Option(help="With TEST: GB for the solver; past it, it works from --store.")
    ] = None,
    approximating: Approximating,
    computing: Computing,
    whitening: Whitening,
    cluster: Cluster,
    loading: Loading,
) -> Report:
    """Classify images with the infinite network, and report the accuracy."""
    from widelimit.gp.base import workload_of
    from widelimit.gp.classification import CrossValidation, HeldOutTest
    from widelimit.gp.classifier import GPClassifier
    from widelimit.gp.copies import copies_text

    if test and test_data:
        raise InputError("the test images are given twice; use TEST or --test")
    test = test or test_data
    if test_labels and not test:
        raise InputError("--test-labels are those of TEST, and there is none; give TEST, or use --labels")
    check_output(predictions, (".csv",), data, test, loading.labels, test_labels)
    noise = None if noise is None else real_number("noise", noise, least=0)
    memory = None if memory is None else 1e9 * real_number("memory", memory, above=0)
    test_limit = None if test_limit is None else whole_number("test_limit", test_limit)
    inducing = None if inducing is None else whole_number("inducing", inducing)
    test_split = one_of("test_split", test_split, SPLITS)
    net = load_model(model, readout)
    loading = loading.suited_to(net)
    options = asdict(computing) | approximating.options
    classifier = GPClassifier(net, noise=noise, inducing=inducing, store=store, memory=memory, **options)
    kernel = computing.kernel(net)
    rank = approximating.rank
    check = check_with_rank(kernel, readout, rank)

    training, _ = loading.load_labelled(data, check, groups=groups)
    task = task or training.task
    x = training.data.images
    tested = training
    if test:
        choice: dict[str, Any] = {"split": test_split, "limit": test_limit, "groups": groups}
        tested = loading.load_beside(training, test, check, test_labels, **choice)
    job: CrossValidation | HeldOutTest
    with telling_of_rank(kernel, x.shape, rank):
        if test:
            job = HeldOutTest(classifier, training.data, task, tested, load_model(model))
        else:
            job = CrossValidation(classifier, training.data, task, folds, shuffle, load_model(model))
        rival = partial(workload_of, classifier, x.shape[1:], len(x), len(tested.data.images) if test else 0)
        announce_kernels(kernel, x, *job.work, workers=cluster.workers, store=store, rival=rival)
        start = time.perf_counter()
        with cluster.client(store) as client:
            outcome = job.run(whitening.fitted_on(x, net, kernel.dtype if rank else "float64"), client)
    seconds = time.perf_counter() - start

    result: dict[str, Any] = {"images": len(x), "classes": job.classes.tolist(), "copies": job.groups.copies}
    items = f"{noun_of(x.shape[1:])}s"
    if test:
        count = len(outcome.predictions)
        result |= {"test_images": count, "noise": outcome.noise}
        how = f"on {count:,} test {items}, from {len(x):,} training {items} at noise {outcome.noise:.2g}"
    else:
        result["folds"] = folds
        how = f"by {folds}-fold cross-validation on {len(x):,} {items}{', in whole groups' if groups else ''}"
    if outcome.accuracy:
        value, error = outcome.accuracy
        result |= {"accuracy": value, "seconds": seconds, "standard_error": error}
        lines = [f"Accuracy {value:.2%} (standard error {error:.2%}) {how}, in {duration(seconds)}."]
    else:
        reason = with_flags(job.obstacle or "")
        result |= {"accuracy": None, "seconds": seconds, "reason": reason}
        lines = [f"Predicted {how}. There is no accuracy, as {reason}."]
    of_rank, about_rank = approximation_report(net, rank, outcome.projected)
    result |= of_rank
    lines += about_rank
    lines += filter(None, [copies_text(job.groups.copies, len(x))])
    if isinstance(job, HeldOutTest) and outcome.unfamiliar is not None:
        result |= {"unfamiliar": outcome.unfamiliar.tolist(), "trained_on": int(job.is_known.sum())}
        lines += known_text(job.is_known if outcome.accuracy else None) + unfamiliar_text(outcome.unfamiliar)
    if job.swept_readout:
        lines.append(f"The kernel is the one that the sweep stored, for {job.swept_readout!r}.")
    if predictions:
        labels = tested.labelled and tested.labelled.column(len(outcome.predictions))
        columns = {"image": tested.data.sources, "label": labels, "prediction": outcome.predictions}
        write_predictions(
            predictions, columns | {"probability": outcome.probabilities, "unfamiliar": outcome.unfamiliar}
        )
        lines.append(f"Predictions are in {predictions}.")
    elif not outcome.accuracy:
        lines.append("--predictions writes the predictions.")
    return Report(result, lines)
