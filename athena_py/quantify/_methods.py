"""The named methods. Each only picks a representation, a loss and a solver."""

from dataclasses import dataclass, field
from typing import Any

from athena_py.quantify._binary import OneAgainstRest
from athena_py.quantify._compose import LikelihoodComposeQuantifier, LinearComposeQuantifier, Parts
from athena_py.quantify._densities import (
    KDERepresentation,
    PosteriorRatioRepresentation,
    SampledKDERepresentation,
)
from athena_py.quantify._histograms import HistogramRepresentation
from athena_py.quantify._representations import (
    DistanceRepresentation,
    HardPredictionRepresentation,
    KernelMeanRepresentation,
    SoftPredictionRepresentation,
    ThresholdRepresentation,
)

FEW_BINS = (*range(2, 21, 2), 30)
MANY_BINS = tuple(range(10, 111, 10))


# The dataclasses only write the constructors that scikit-learn wants; it supplies the repr.
@dataclass(repr=False, eq=False, kw_only=True)
class _OnFeatures:
    solver: str = "auto"


@dataclass(repr=False, eq=False, kw_only=True)
class _OnPosteriors(_OnFeatures):
    estimator: Any = field(default=None, kw_only=False)
    cv: Any = 5


@dataclass(repr=False, eq=False, kw_only=True)
class _LeastSquares(_OnPosteriors):
    loss: Any = "least_squares"
    ridge: float = 0.0


class GACC(_LeastSquares, LinearComposeQuantifier):
    """Least squares on the shares of the predicted labels (Firat, 2016)."""

    def _parts(self) -> Parts:
        return Parts(HardPredictionRepresentation(), self.loss, self.solver)


class GPACC(_LeastSquares, LinearComposeQuantifier):
    """Least squares on mean posteriors (Firat, 2016)."""

    def _parts(self) -> Parts:
        return Parts(SoftPredictionRepresentation(), self.loss, self.solver)


class FM(_LeastSquares, LinearComposeQuantifier):
    """Friedman's method: least squares on how often each posterior reaches its prior."""

    def _parts(self) -> Parts:
        return Parts(ThresholdRepresentation(), self.loss, self.solver)


@dataclass(repr=False, eq=False, kw_only=True)
class MMD_RKHS(_OnFeatures, LinearComposeQuantifier):
    """Least squares on kernel means of the features. See `KernelMeanRepresentation`."""

    kernel: Any = "rbf"
    gamma: float | None = None
    degree: int = 3
    coef0: float = 0.0
    ridge: float = 0.0

    def _parts(self) -> Parts:
        if self.kernel == "linear":  # Its embedding is the mean itself, so no pair is needed
            return Parts(SoftPredictionRepresentation(), "least_squares", self.solver)
        means = KernelMeanRepresentation(self.kernel, self.gamma, self.degree, self.coef0)
        return Parts(means, "least_squares", self.solver)


@dataclass(repr=False, eq=False, kw_only=True)
class DyS(_OnPosteriors, OneAgainstRest):
    """Matches histograms of the positive class's posterior, by Topsøe's distance.

    There is one histogram for each number in `bins_size`. They are matched together, or with
    `bin_strategy="median"` or `"mean"` one by one, and the answers combined.
    """

    bins_size: Any = FEW_BINS
    distance: Any = "topsoe"
    bin_strategy: str | None = None

    def _parts(self) -> Parts:
        return Parts(HistogramRepresentation(self.bins_size, "unit"), self.distance, self.solver)


@dataclass(repr=False, eq=False, kw_only=True)
class HDy(DyS):
    """The median of Hellinger matches on 10 to 110 bins (González-Castro et al., 2013)."""

    bins_size: Any = MANY_BINS
    distance: Any = "hellinger"
    bin_strategy: str | None = "median"


@dataclass(repr=False, eq=False, kw_only=True)
class HDx(_OnFeatures, OneAgainstRest):
    """Hellinger matching of every feature's histograms (González-Castro et al., 2013)."""

    bins_size: Any = FEW_BINS
    _own_column = False

    def _parts(self) -> Parts:
        return Parts(HistogramRepresentation(self.bins_size), "hellinger", self.solver)


@dataclass(repr=False, eq=False, kw_only=True)
class GHDx(_OnFeatures, LinearComposeQuantifier):
    """Hellinger matching of one histogram for each feature, with all classes at once."""

    bins: Any = 10
    loss: Any = "hellinger_surrogate"

    def _parts(self) -> Parts:
        return Parts(HistogramRepresentation(self.bins), self.loss, self.solver)


@dataclass(repr=False, eq=False, kw_only=True)
class GHDy(_OnPosteriors, GHDx):
    """`GHDx` on posteriors."""


@dataclass(repr=False, eq=False, kw_only=True)
class KDEyHD(_OnPosteriors, LinearComposeQuantifier):
    """Hellinger matching of Gaussian kernel densities of posteriors, by seeded Monte Carlo."""

    bandwidth: float = 0.1
    montecarlo_trials: int = 10_000
    random_state: Any = 0

    def _parts(self) -> Parts:
        points = SampledKDERepresentation(self.bandwidth, self.montecarlo_trials, self.random_state)
        return Parts(points, "hellinger_surrogate", self.solver)


@dataclass(repr=False, eq=False, kw_only=True)
class EDx(_OnFeatures, LinearComposeQuantifier):
    """Minimises the energy distance between features. See `DistanceRepresentation`."""

    metric: Any = "euclidean"
    ridge: float = 0.0

    def _parts(self) -> Parts:
        return Parts(DistanceRepresentation(self.metric), "energy", self.solver)


@dataclass(repr=False, eq=False, kw_only=True)
class EDy(_OnPosteriors, EDx):
    """`EDx` on posteriors."""


@dataclass(repr=False, eq=False, kw_only=True)
class EMQ(_OnPosteriors, LikelihoodComposeQuantifier):
    """The optimum that expectation-maximisation approaches (Saerens et al., 2002).

    `calibration` is None, "ts", "bcts", "nbvs" or "vs", as in `PosteriorRatioRepresentation`.
    Only calibration needs held-out posteriors, so without it the classifier is trained once.
    """

    calibration: str | None = None
    prior_count: int = 0

    def _parts(self) -> Parts:
        return Parts(PosteriorRatioRepresentation(self.calibration), "mixture_nll", self.solver)


@dataclass(repr=False, eq=False, kw_only=True)
class KDEyML(_OnPosteriors, LikelihoodComposeQuantifier):
    """Maximum likelihood under a kernel density of each class's posteriors."""

    bandwidth: float = 0.1
    kernel: str = "gaussian"
    prior_count: int = 0

    def _parts(self) -> Parts:
        return Parts(KDERepresentation(self.bandwidth, self.kernel), "mixture_nll", self.solver)


class GKDEyML(KDEyML):
    """`KDEyML`. mlquantify's two differ only in a floor and a factor, which move no optimum."""
