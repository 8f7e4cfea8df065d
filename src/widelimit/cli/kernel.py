"""`widelimit kernel`."""

import time
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from widelimit.cli.display import Report
from widelimit.cli.forecast import announce_kernels, approximation_report, check_with_rank, workload
from widelimit.cli.loading import Loading
from widelimit.cli.options import Approximating, Cluster, Computing, Data, Engine, Model, Readout, Whitening, load_model
from widelimit.cli.outputs import check_output
from widelimit.kernels.functions import checked_sets
from widelimit.model.shapes import shape_text
from widelimit.support.disk import replacing
from widelimit.support.progress import duration


def kernel(
    model: Model,
    data: Data,
    other: Annotated[Path | None, Argument(metavar="[OTHER]", help="The columns' images, if not DATA's.")] = None,
    *,
    output: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            help="A .npy file, which replaces any matrix of floats of that name; or a .zarr store, which resumes.",
        ),
    ],
    readout: Readout = None,
    engine: Engine = "auto",
    tile: Annotated[int | None, Option(help="The side of a new store's tiles.", show_default="seconds of work")] = None,
    approximating: Approximating,
    computing: Computing,
    whitening: Whitening,
    cluster: Cluster,
    loading: Loading,
) -> Report:
    """Compute the infinite network's kernel matrix."""
    check_output(output, (".npy", ".zarr"), data, other, loading.labels)
    net = load_model(model, readout)
    loading = loading.suited_to(net)
    store = output if output.suffix.casefold() == ".zarr" else None
    chosen = computing.kernel(net, engine=engine)
    rank = approximating.rank
    check = check_with_rank(chosen, readout, rank)
    sets = [loading.load(data, check)]
    if other:
        sets.append(loading.load_beside(sets[0], other, check))
    images = [each.data.images for each in sets]
    sizes = [(len(images[0]), len(images[1]) if other else None)]
    work = partial(workload, chosen, images[-1].shape, len(images[0]) if other else 0)
    forecast = None
    if rank is not None:  # the columns alone settle the tail, so that a matrix of new images matches their own
        forecast = work().with_tail_of(workload(chosen, images[-1].shape).forecast(**approximating.options))
    announce_kernels(chosen, images[0], sizes, 0.0, forecast, cluster.workers, store, rival=work)
    images = list(map(whitening.fitted_on(images[0], net), images))
    x1, x2 = checked_sets(net, images[0], images[1] if other else None)
    start = time.perf_counter()
    projected = None
    if forecast and forecast.projection:
        from widelimit.kernels.features.learning import learnt_kernel

        projected = learnt_kernel(chosen, forecast.projection, images[-1], np.random.default_rng(0))
    result: Any
    with cluster.client(store) as client:
        if store:
            result = (projected or chosen).store(store, x1, x2, client, tile)
        else:
            result = (projected or chosen).matrix(x1, x2)
            with replacing(output) as file:
                np.save(file, result)
    seconds = time.perf_counter() - start
    of_rank, about_rank = approximation_report(net, rank, projected)
    what = f"{shape_text(result.shape)} {'approximate ' if projected else ''}kernel"
    return Report(
        {"output": output, "shape": result.shape, "dtype": result.dtype, "seconds": seconds} | of_rank,
        [f"{output} holds the {what} in {result.dtype} ({duration(seconds)}).", *about_rank],
    )
