"""Agreement with PyTorch, scikit-learn and SciPy."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from pointwise_cases import CASES, Quartic
from scipy.optimize import least_squares
from sklearn import metrics
from torch.nn import functional

import athena_py as ap


def torch_twin(loss):
    logits = loss.parameters.get("from_logits")
    return {
        ap.MSELoss: functional.mse_loss,
        ap.MAELoss: functional.l1_loss,
        ap.HuberLoss: lambda p, y: functional.huber_loss(p, y, delta=loss.gamma),
        ap.SmoothL1Loss: lambda p, y: functional.smooth_l1_loss(p, y, beta=loss.beta),
        ap.BCELoss: getattr(functional, "binary_cross_entropy" + "_with_logits" * bool(logits)),
        ap.CCELoss: functional.cross_entropy
        if logits
        else lambda p, y: functional.nll_loss(p.log(), y),
        ap.NLLLoss: functional.nll_loss,
        ap.KLDivLoss: lambda p, y: functional.kl_div(p.log(), y, reduction="batchmean"),
    }.get(type(loss))


@pytest.mark.parametrize("case", [case for case in CASES if torch_twin(case.loss)], ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_pytorch(case, dtype):
    p, y = case.draw((300, 7), dtype)
    if isinstance(case.loss, ap.NLLLoss) or (type(case.loss) is ap.CCELoss and p.min() > 0):
        y = y.argmax(axis=1)
    tensor = torch.tensor(p, requires_grad=True)
    truth = torch_twin(case.loss)(tensor, torch.tensor(y))
    truth.backward()
    value, gradient = case.loss.value_and_gradient(p, y)
    tolerance = 100 * np.finfo(dtype).eps
    assert_allclose(value, truth.item(), rtol=tolerance)
    assert_allclose(gradient, tensor.grad, rtol=tolerance, atol=tolerance / len(p))


def test_scikit_learn():
    z, y, weights = np.random.default_rng(0).uniform(0.1, 2, (3, 50))
    for power in -1, 0, 1, 1.5, 1.7, 2, 3:
        truth = metrics.mean_tweedie_deviance(y, np.exp(z), sample_weight=weights, power=power)
        assert_allclose(2 * ap.TweedieLoss(power)(z, y, weights), truth, rtol=1e-13)
    assert_allclose(ap.QuantileLoss(0.2)(z, y), metrics.mean_pinball_loss(y, z, alpha=0.2))


@pytest.mark.parametrize(
    ("kind", "name"),
    [(ap.HuberLoss, "huber"), (ap.PseudoHuberLoss, "soft_l1"), (ap.CauchyLoss, "cauchy")],
)
def test_rho_matches_scipy(kind, name):
    x = np.arange(10.0)
    y = np.array([0, 2.9, 5.3, 6.8, 9.1, 30, 13.2, 14.7, 17.4, 18.8])

    def fit(**options):
        return least_squares(lambda b: b[0] + b[1] * x - y, [0, 2], ftol=1e-14, **options)

    ours, theirs = fit(loss=kind(0.5).rho), fit(loss=name, f_scale=0.5)
    assert_allclose(ours.x, theirs.x, rtol=1e-5, atol=1e-6)
    assert_allclose([ours.cost, theirs.cost], kind(0.5, "sum")(ours.fun, 0 * y), rtol=1e-9)


def test_rho_of_a_users_loss():
    z = np.array([0, 0.25, 4])
    assert_allclose(Quartic().rho(z), [2 * z**2, 4 * z, [0, 4, 4]])


@pytest.mark.parametrize("name", ["mae", "quantile", "poisson", "bce"])
def test_rho_needs_a_smooth_symmetric_loss(name):
    with pytest.raises(TypeError, match="smooth, symmetric"):
        ap.get_loss(name).rho([1.0])
