"""The .ts files of the UCR and UEA archives, through sktime."""

import tempfile
from pathlib import Path

import numpy as np

from widelimit.data.contents import Contents
from widelimit.data.signals import signal_contents, text_labels
from widelimit.errors import InputError, optional_package, shown


def read_ts(text: list[str], notes: list[str]) -> Contents:
    datasets = optional_package("sktime.datasets", "signals", "a .ts file")
    lines = {number: line.strip() for number, line in enumerate(text, 1) if line.strip()[:1] not in ("", "#", "%")}
    with tempfile.TemporaryDirectory() as folder:  # sktime takes only a path, and the file may have been gzipped
        path = Path(folder, "signals.ts")
        path.write_text("\n".join(lines.values()), "utf-8")
        frame = datasets.load_from_tsfile_to_dataframe(str(path), return_separate_X_and_y=False)
    numbers = list(lines)[-len(frame) :]
    labels = None
    if "class_vals" in frame:
        del frame["class_vals"]
        cells = [lines[number].rpartition(":")[2].strip() for number in numbers]  # sktime puts them in lower case
        _check_declared(cells, numbers, [*lines.values()])
        labels = text_labels("the end of each line", cells, numbers, frame.shape[1])
    signals = []
    for number, channels in zip(numbers, frame.to_numpy()):
        if len(lengths := {len(channel) for channel in channels}) > 1:
            raise InputError(f"line {number}: its channels have the lengths {shown(sorted(lengths))}; give all one")
        signals.append(np.array([channel.to_numpy(float) for channel in channels]))
    return signal_contents(signals, labels, notes)


def _check_declared(labels: list[str], numbers: list[int], lines: list[str]) -> None:
    """sktime takes whatever ends a line for its class, even in a line that was cut short."""
    header = next((line for line in lines if line.casefold().startswith("@classlabel true")), None)
    classes = header.casefold().split()[2:] if header else None
    for label, number in zip(labels, numbers):
        if classes and label.casefold() not in classes:
            raise InputError(f"line {number}: {shown(label)} is none of the classes in @classLabel; mend it, or add it")
