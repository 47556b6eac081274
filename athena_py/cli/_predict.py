"""The `predict` command."""

from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np

from athena_py._arrays import Array
from athena_py._ranks import Ranks
from athena_py.cli import _stored
from athena_py.cli._options import dialect
from athena_py.cli._output import as_text, check_outputs, csv_writer, destination
from athena_py.cli.tables import Columns, read_share
from athena_py.fitting import LinearFit
from athena_py.losses._registry import as_pointwise, get_loss


def load_fit(path: Path) -> tuple[LinearFit, Columns, list[Any] | None]:
    """Return a saved fit, its columns, and its classes if it has any."""
    saved = _stored.load(path, "fit")
    try:
        loss = as_pointwise(get_loss(saved["loss"], **saved["parameters"]))
        coef = np.array(list(saved["coef"].values()), float)
        intercept, classes = np.array(saved["intercept"], float), saved["classes"]
        outputs = (len(classes),) if loss.per_sample else ()
        if not coef.size or coef.shape[1:] != outputs or intercept.shape != outputs:
            raise ValueError("coef and intercept have the wrong shape")
        if not (np.isfinite(coef).all() and np.isfinite(intercept).all()):
            raise ValueError("coef and intercept must be finite")
        columns = Columns(list(saved["coef"]), width=saved["numbered_columns"])
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"the saved fit {path} is damaged: {error!r}") from error
    return LinearFit(coef.T, intercept, loss), columns, classes


def predict(options: Namespace, ranks: Ranks) -> None:
    out = options.out
    suffix = out.suffix.lower() if out else ""
    if suffix in (".parquet", ".pq", ".json", ".xlsx", ".gz"):
        raise ValueError(f"cannot write {suffix}; --out takes .csv, .tsv or .npy")
    check_outputs(ranks, [out], [options.fit, *options.data])
    fit, columns, classes = load_fit(options.fit)
    share = read_share(options.data, columns, dialect(options), ranks)
    share.check()
    own = [fit.predict(block) for block in share.blocks()]
    rows = ranks.sum(sum(map(len, own)))
    blocks = ranks.in_turn(own)
    if ranks.rank:
        list(blocks)
        return
    with destination(out, binary=suffix == ".npy") as file:
        if suffix == ".npy":
            _write_npy(file, (rows, *fit.intercept.shape), blocks)
        else:
            _write_csv(csv_writer(file, out), fit, classes, blocks)


def _write_npy(file: IO[bytes], shape: tuple[int, ...], blocks: Iterable[Array]) -> None:
    header = {"descr": np.dtype(np.float64).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    for block in blocks:
        file.write(block.tobytes())


def _write_csv(
    writer: Any, fit: LinearFit, classes: list[Any] | None, blocks: Iterable[Array]
) -> None:
    """The prediction; for a classifier, the likeliest class and then the probabilities."""
    if classes is None:
        writer.writerow(["predicted"])
        for block in blocks:
            writer.writerows(zip(block.tolist()))
        return
    labels, scores = [as_text(label) for label in classes], not fit.loss.smooth
    shown = classes if fit.loss.per_sample else classes[1:]
    kind = "score" if scores else "probability"
    writer.writerow(["predicted", *(as_text(f"{kind} of {label}") for label in shown)])
    for block in blocks:
        chosen = block.argmax(axis=1) if block.ndim > 1 else block > (0 if scores else 0.5)
        rows = zip(chosen.tolist(), block.reshape(len(block), -1).tolist(), strict=True)
        writer.writerows([labels[at], *numbers] for at, numbers in rows)
