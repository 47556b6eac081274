"""A column of class labels, as the classes that all ranks share and each row's class."""

import math
import re
import unicodedata
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from athena_py._arrays import Array
from athena_py._ranks import Ranks
from athena_py.cli.tables._table import Piece, name_key

MAX_CLASSES = 1_000
_NUMBER = re.compile(r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_MISSING = re.compile(r"|[+-]?(nan|inf)|n/a|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)
#: Among words these may be labels, such as NA for North America. Among numbers they are gaps.
_MISSING_AMONG_NUMBERS = {"na", "null", "none", "?", "-", "."}


def encode(
    pieces: Sequence[Piece], columns: Sequence[int], ranks: Ranks
) -> tuple[list[Any], Array]:
    """Return the sorted classes, as numbers if all are numbers, and each own row's index."""
    found = [_factorise(piece, column) for piece, column in zip(pieces, columns, strict=True)]
    texts = ranks.fold({text for own, _ in found for text in own}, set.union)
    if len(texts) > MAX_CLASSES:
        raise ValueError(f"the target has {len(texts):,} labels, but the limit is {MAX_CLASSES:,}")
    gaps = {text for text in texts if _MISSING.fullmatch(text)}
    words = {text for text in texts - gaps if not _NUMBER.fullmatch(text)}
    if words != texts - gaps and {word.lower() for word in words} <= _MISSING_AMONG_NUMBERS:
        gaps |= words
    for piece, column, (own, codes) in zip(pieces, columns, found, strict=True):
        if gaps.intersection(own):
            row = int(np.array([text in gaps for text in own])[codes].argmax())
            piece.table.refuse(piece.first_row + row, column, label=True)

    value = {text: text if words else _as_number(text) for text in texts - gaps}
    # Gaps here were found by another rank, whose error is on its way.
    ranks.sum(0)
    classes = sorted(set(value.values()))
    if words:
        _warn_of_lookalikes(classes)
    index = {label: at for at, label in enumerate(classes)}
    rows = [np.array([index[value[text]] for text in own], int)[codes] for own, codes in found]
    return classes, np.concatenate([np.empty(0, int), *rows])


def _factorise(piece: Piece, column: int) -> tuple[list[str], Array]:
    assert piece.labels is not None
    if piece.labels.dtype == object:
        seen: dict[Any, int] = {}
        codes = np.array([seen.setdefault(text, len(seen)) for text in piece.labels], int)
        distinct = list(seen)
    else:
        unique, codes = np.unique(piece.labels, return_inverse=True)
        distinct = unique.astype(str).tolist()
    if len(distinct) > MAX_CLASSES:
        raise ValueError(
            f"{piece.table.path}, column {piece.table.names[column]!r}: {len(distinct):,} "
            f"different values are too many for class labels; the limit is {MAX_CLASSES:,}"
        )
    return [
        unicodedata.normalize("NFC", text.replace("\0", "").strip()) for text in distinct
    ], codes


def _as_number(text: str) -> Any:
    if text.lstrip("+-").isdigit():
        return int(text)
    number = float(text)
    return int(number) if math.isfinite(number) and number.is_integer() else number


def _warn_of_lookalikes(classes: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for label in classes:
        if (first := seen.setdefault(name_key(label).rstrip("."), label)) != label:
            warnings.warn(
                f"the labels {first!r} and {label!r} look alike, but count as two classes",
                stacklevel=1,
            )
