"""The warnings that fits and solvers give."""


class ConvergenceWarning(UserWarning):
    """A result failed our own optimality test; the message says why."""
