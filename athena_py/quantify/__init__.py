"""Quantifiers, which estimate the class proportions of a bag of items (extra: sklearn)."""

from athena_py._extras import needs_extra

with needs_extra("sklearn"):
    from athena_py.quantify._base import BaseQuantifier
    from athena_py.quantify._compose import (
        LikelihoodComposeQuantifier,
        LinearComposeQuantifier,
        Parts,
    )
    from athena_py.quantify._counting import CC, MLPE, PCC
    from athena_py.quantify._densities import (
        KDERepresentation,
        LikelihoodRepresentation,
        PosteriorRatioRepresentation,
        SampledKDERepresentation,
    )
    from athena_py.quantify._histograms import HistogramRepresentation
    from athena_py.quantify._methods import (
        EMQ,
        FM,
        GACC,
        GPACC,
        MMD_RKHS,
        DyS,
        EDx,
        EDy,
        GHDx,
        GHDy,
        GKDEyML,
        HDx,
        HDy,
        KDEyHD,
        KDEyML,
    )
    from athena_py.quantify._metrics import ae, kld, nkld, nmd, rae
    from athena_py.quantify._plot import plot_diagonal
    from athena_py.quantify._protocols import (
        artificial_prevalence_bags,
        bag_prevalences,
        natural_prevalence_bags,
    )
    from athena_py.quantify._representations import (
        DistanceRepresentation,
        HardPredictionRepresentation,
        KernelMeanRepresentation,
        Representation,
        SoftPredictionRepresentation,
        ThresholdRepresentation,
    )
    from athena_py.quantify._search import GridSearchQ

#: Every named method, by its name.
METHODS: dict[str, type[BaseQuantifier]] = {
    method.__name__: method
    for family in (
        (CC, PCC, MLPE),
        (GACC, GPACC, FM, MMD_RKHS),
        (DyS, HDy, HDx),
        (GHDy, GHDx, KDEyHD),
        (EDy, EDx),
        (EMQ, KDEyML, GKDEyML),
    )
    for method in family
}

__all__ = [
    "CC",
    "EMQ",
    "FM",
    "GACC",
    "GPACC",
    "METHODS",
    "MLPE",
    "MMD_RKHS",
    "PCC",
    "BaseQuantifier",
    "DistanceRepresentation",
    "DyS",
    "EDx",
    "EDy",
    "GHDx",
    "GHDy",
    "GKDEyML",
    "GridSearchQ",
    "HDx",
    "HDy",
    "HardPredictionRepresentation",
    "HistogramRepresentation",
    "KDERepresentation",
    "KDEyHD",
    "KDEyML",
    "KernelMeanRepresentation",
    "LikelihoodComposeQuantifier",
    "LikelihoodRepresentation",
    "LinearComposeQuantifier",
    "Parts",
    "PosteriorRatioRepresentation",
    "Representation",
    "SampledKDERepresentation",
    "SoftPredictionRepresentation",
    "ThresholdRepresentation",
    "ae",
    "artificial_prevalence_bags",
    "bag_prevalences",
    "kld",
    "natural_prevalence_bags",
    "nkld",
    "nmd",
    "plot_diagonal",
    "rae",
]
