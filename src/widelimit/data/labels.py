"""When two labels are the same class, and when labels are no classes at all."""

import re
import unicodedata
from collections import defaultdict
from decimal import Decimal

import numpy as np

from widelimit.errors import shown, warn

NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
CLASSIFICATION = "classification"
REGRESSION = "regression"
FEW_CLASSES = 20
EVEN_CLASSES = 3  # how far the commonest of many numbered classes may be above the rarest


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


def task_of(labels: np.ndarray) -> str:
    return judged(labels)[0]


def judged(labels: np.ndarray) -> tuple[str, str]:
    """Whether labels are classes or numbers to predict, and why. This is the only rule for that."""
    numbers = numbers_of(labels)
    if numbers is None:
        return CLASSIFICATION, "the labels are names"
    if labels.ndim > 1:
        return REGRESSION, f"each image has {labels.shape[1]} numbers"
    values, counts = np.unique(numbers, return_counts=True)
    if len(values) <= 2:
        return CLASSIFICATION, "the labels take only two values"
    if (values % 1).any():
        return REGRESSION, "the labels are numbers with fractions"
    if labels.dtype.kind not in "iuf":  # as folders' names are
        return CLASSIFICATION, "the labels are names"
    are_numbered = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    are_few = len(values) <= min(FEW_CLASSES, len(numbers) / 2)
    are_even = counts.min() > 1 and counts.max() <= EVEN_CLASSES * counts.min()
    if are_few or (are_numbered and are_even):
        return CLASSIFICATION, f"the labels are {len(values):,} whole numbers that repeat"
    return REGRESSION, f"the labels are {len(values):,} different numbers"


def numbers_of(labels: np.ndarray) -> np.ndarray | None:
    """The numbers that labels are or spell, or None if one spells none."""
    if labels.dtype.kind in "biuf":
        return labels.astype(float)
    distinct, places = np.unique(labels, return_inverse=True)
    numbers = [_number(text.strip()) for text in distinct.tolist()]
    return None if None in numbers else np.array(numbers, float)[places].reshape(labels.shape)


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


def _number(label: object) -> Decimal | None:
    text = {"true": "1", "false": "0"}.get(str(label).casefold(), str(label))
    is_number = NUMBER.fullmatch(text) and not re.search(r"[eE][-+]?\d{3}", text)  # such as the hash 12e456
    return Decimal(text.replace(",", ".")) if is_number else None
