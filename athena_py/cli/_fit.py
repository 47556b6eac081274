"""The `fit` command."""

import dataclasses
from argparse import Namespace
from typing import Any

from athena_py._ranks import Ranks
from athena_py.cli import _stored
from athena_py.cli._options import chosen_loss, dialect
from athena_py.cli._output import check_outputs, destination, log, printable, progress, to_json
from athena_py.cli.tables import Columns, Share, choose_columns, listing, read_share
from athena_py.fitting import Blocks, fit_linear
from athena_py.losses import HuberLoss, MSELoss, SmoothL1Loss
from athena_py.losses._pointwise import FortranLoss
from athena_py.losses._residual import EFFICIENT_HUBER


def fit(options: Namespace, ranks: Ranks) -> None:
    check_outputs(ranks, [options.out, options.checkpoint], options.data)
    loss, scale = _model(options)
    text = dialect(options)
    columns = choose_columns(
        options.data[0],
        text,
        ranks,
        options.target,
        options.features,
        options.ignore,
        options.weights,
    )
    model = {"loss": loss.name, "parameters": loss.parameters}
    settings = {
        "intercept": not options.no_intercept,
        "l2": options.l2,
        "l1": options.l1,
        "scale": scale,
        "solver": options.solver,
    }
    checkpoint = None
    if options.checkpoint:
        identity = model | settings | dataclasses.asdict(columns) | dataclasses.asdict(text)
        checkpoint = _stored.Checkpoint(options.checkpoint, options.data, identity, ranks)

    share = read_share(options.data, columns, text, ranks, labelled=loss.classifies)
    _check_classes(share.classes, loss, columns)
    result = _solve(share, columns, loss, settings, checkpoint, ranks, options.quiet)
    rows = ranks.sum(len(share.target))
    if ranks.rank:
        return

    report = {
        **model,
        "target": columns.target,
        "classes": share.classes,
        "numbered_columns": columns.width,
        "rows": rows,
        "coef": dict(zip(columns.features, result.coef.T, strict=True)),
        "intercept": result.intercept,
        "scale": result.scale,
        "std_errors": result.std_errors,
        "converged": result.converged,
    }
    saved = to_json(_stored.stamped("fit", report))
    if options.out:
        with destination(options.out) as file:
            print(saved, file=file)
    print(saved if options.json else printable(result.summary()))
    if share.classes and not options.json:
        print("Classes:", printable(", ".join(f"{i} = {c}" for i, c in enumerate(share.classes))))


def _model(options: Namespace) -> tuple[FortranLoss, str | None]:
    """The loss and its scale. A threshold that the user does not give is free of units."""
    scale = options.scale
    loss = chosen_loss(options, default="tukey" if scale == "mm" else "huber")
    if "from_logits" in loss.parameters:
        loss.from_logits = True  # type: ignore[attr-defined]
    if options.gamma is None and options.beta is None:
        if scale is None and loss.symmetric and loss.smooth and not isinstance(loss, MSELoss):
            scale = "mad"
        if scale != "none" and isinstance(loss, HuberLoss):
            loss.gamma = EFFICIENT_HUBER
        if scale != "none" and isinstance(loss, SmoothL1Loss):
            loss.beta = EFFICIENT_HUBER
    return loss, None if scale == "none" else scale


def _check_classes(classes: list[Any] | None, loss: FortranLoss, columns: Columns) -> None:
    if classes is not None and (len(classes) < 2 or (len(classes) > 2 and not loss.per_sample)):
        remedy = "; --loss cce takes more than two" if len(classes) > 2 else ""
        raise ValueError(
            f"this loss needs two classes, but column {columns.target!r} has {len(classes)}: "
            f"{listing(classes, 5)}{remedy}"
        )


def _solve(
    share: Share,
    columns: Columns,
    loss: FortranLoss,
    settings: dict[str, Any],
    checkpoint: _stored.Checkpoint | None,
    ranks: Ranks,
    quiet: bool,
) -> Any:
    start = checkpoint.state if checkpoint else None
    if start and not quiet:
        log(ranks, f"resuming from step {start['step']}")
    parts = [piece.values for piece in share.pieces]
    used = share.pieces[0].columns[: share.width] if share.pieces else None
    with progress(ranks, "step", quiet=quiet) as show:

        def after_step(state: dict[str, Any]) -> None:
            if checkpoint:
                checkpoint.update(state)
            show(state["step"], f"objective {state['objective']:.10g}")

        with share.naming_cells(ranks, ranks.offset(len(share.target))):
            result = fit_linear(
                Blocks(parts, used, columns.features),
                share.target,
                loss,
                sample_weight=share.weights,
                comm=ranks.comm,
                callback=after_step,
                start=start,
                **settings,
            )
    if checkpoint:
        checkpoint.save()
    return result
