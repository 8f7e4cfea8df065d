"""When two labels are the same class, and when labels are no classes at all."""

import re
import unicodedata
from collections import defaultdict
from decimal import Decimal

import numpy as np

from widelimit.errors import InputError, shown, warn

NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
FEW_CLASSES = 20
MOST_LEVELS = 100  # of a quantity such as a dose, whose fractions name classes
LARGEST_CLASS_NUMBER = 1000  # of a set of which only some classes are present


def composed(text: str) -> str:
    """One spelling of accented letters. macOS names its files with the other."""
    return unicodedata.normalize("NFC", text)


def respelt(labels: np.ndarray, classes: np.ndarray | None = None) -> np.ndarray:
    """Text that differs only in how its accents are encoded takes one spelling: that in `classes`, if it is there."""
    texts = labels.tolist()
    if labels.ndim != 1 or not all(isinstance(text, str) for text in texts):
        return labels
    known = texts if classes is None else [name for name in classes.tolist() if isinstance(name, str)]
    spellings = {composed(text): text for text in sorted(set(known), key=lambda text: (-len(text), text))}
    return np.array([spellings.get(composed(text), text) for text in texts], object if labels.dtype == object else str)


def warn_of_lookalikes(classes: np.ndarray) -> None:
    """Of classes that differ only in letter case, or in the spaces and punctuation around them."""
    alike = defaultdict(list)
    for name in classes.tolist():
        if isinstance(name, str) and not NUMBER.fullmatch(name):
            alike[re.sub(r"^\W+|\W+$", "", name.casefold()) or name].append(name)
    if names := next((names for names in alike.values() if len(names) > 1), None):
        warn(
            f"the labels {shown(names)} differ only in case or punctuation, and count as separate classes; "
            "if they are one, spell them alike"
        )


def refuse_regression(labels: np.ndarray) -> None:
    """Numbers are targets and not classes if there are many, they seldom repeat, and they do not count classes."""
    classes, counts = np.unique(labels, return_counts=True)
    numbers = [_number(name) for name in classes.tolist()]
    are_many = len(classes) > FEW_CLASSES or len(classes) > max(len(labels) / 2, 4)
    if not are_many or None in numbers:
        return
    values = np.array(numbers, float)
    often_repeat = np.mean(counts == 1) < 0.2
    if (values == np.rint(values)).all():
        are_names = labels.dtype.kind not in "iuf"
        if often_repeat or are_names or _look_numbered(values):
            return
    elif often_repeat and len(classes) <= MOST_LEVELS:
        return
    raise InputError(
        f"the labels are {len(classes):,} different numbers from {values.min():g} to {values.max():g}, for "
        f"{len(labels):,} images, which makes this a regression; use GPRegressor, or if they are classes, give them "
        "names"
    )


def as_classes(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each label's index in `classes`, or -1. A folder's "007" is a table's 7, unless "7" is a class as well."""
    names = [composed(str(name)) for name in classes.tolist()]
    by_text = {name: index for index, name in enumerate(names)}
    by_number = defaultdict(list)
    for index, name in enumerate(names):
        by_number[_number(name)].append(index)

    def index_of(label: object) -> int:
        text = composed(str(label))
        equal = [] if _number(text) is None else by_number[_number(text)]
        return by_text.get(text, equal[0] if len(equal) == 1 else -1)

    distinct, places = np.unique(labels, return_inverse=True)
    return np.array([index_of(label) for label in distinct.tolist()])[places]


def written_numbers(labels: np.ndarray) -> np.ndarray | None:
    """The numbers that text labels spell, or None if one spells none."""
    distinct, places = np.unique(labels, return_inverse=True)
    numbers = [_number(text.strip()) for text in distinct.tolist()]
    return None if None in numbers else np.array(numbers, float)[places].reshape(labels.shape)


def _look_numbered(values: np.ndarray) -> bool:
    """Class numbers leave few gaps, or are a sample of those from 0 to some hundreds."""
    gap = np.ptp(values) / (len(values) - 1)
    return bool(gap <= 1.25 or (0 <= values.min() <= 10 * gap and values.max() <= LARGEST_CLASS_NUMBER))


def _number(label: object) -> Decimal | None:
    text = {"true": "1", "false": "0"}.get(str(label).casefold(), str(label))
    is_number = NUMBER.fullmatch(text) and not re.search(r"[eE][-+]?\d{3}", text)  # such as the hash 12e456
    return Decimal(text.replace(",", ".")) if is_number else None
