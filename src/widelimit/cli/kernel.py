"""`widelimit kernel`."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

import widelimit as wl
from widelimit.cli.display import Report
from widelimit.cli.forecast import announce_kernels, size_check
from widelimit.cli.loading import Loading
from widelimit.cli.options import Cluster, Computing, Data, Engine, Model, Readout, Whitening, load_model
from widelimit.cli.outputs import check_output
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
    check = size_check(chosen, readout)
    sets = [loading.load(data, check)]
    if other:
        sets.append(loading.load_beside(sets[0], other, check))
    images = [each.data.images for each in sets]
    sizes = [(len(images[0]), len(images[1]) if other else None)]
    announce_kernels(chosen, images[0], sizes, workers=cluster.workers, store=store)
    images = list(map(whitening.fitted_on(images[0]), images))
    options: dict[str, Any] = asdict(computing) | {"engine": engine}
    start = time.perf_counter()
    with cluster.client(store) as client:
        if store:
            result = wl.store_gram(store, net, *images, tile=tile, client=client, **options)
        else:
            result = wl.kernel(net, *images, **options)
            with replacing(output) as file:
                np.save(file, result)
    seconds = time.perf_counter() - start
    return Report(
        {"output": output, "shape": result.shape, "dtype": result.dtype, "seconds": seconds},
        [f"{output} holds the {shape_text(result.shape)} kernel in {result.dtype} ({duration(seconds)})."],
    )
