"""The warnings that fits and solvers give."""


class ConvergenceWarning(UserWarning):
    """A result failed our own optimality test; the message says why."""


class RankWarning(UserWarning):
    """The data do not determine every coefficient of a fit; the message says which."""
