"""From options that several commands share to the library's objects."""

from argparse import Namespace

from athena_py.cli._parser import LOSS_PARAMETERS
from athena_py.cli.tables import Dialect
from athena_py.losses._pointwise import FortranLoss
from athena_py.losses._registry import as_pointwise


def dialect(options: Namespace) -> Dialect:
    return Dialect(options.decimal, options.encoding, not options.no_header)


def chosen_loss(options: Namespace, default: str = "huber") -> FortranLoss:
    """The loss that --loss names, with the parameters that were given."""
    loss = as_pointwise(default if options.loss is None else options.loss, "--loss")
    assert isinstance(loss, FortranLoss)
    for name in (*LOSS_PARAMETERS, "from_logits", "reduction"):
        if (value := getattr(options, name, None)) is not None:
            if name not in loss.parameters:
                raise ValueError(f"--{name.replace('_', '-')} does not apply to --loss {loss.name}")
            setattr(loss, name, value)
    return loss
