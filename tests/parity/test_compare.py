"""Candidates in Python: right ones pass, and the report is exact."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import athena_py
from athena_py import HuberLoss, MSELoss, PointwiseLoss, get_loss, parity
from athena_py.losses._registry import POINTWISE

OURS = [
    *(get_loss(name) for name in POINTWISE),
    *(get_loss(name, from_logits=True) for name in ("bce", "cce", "focal")),
    *(get_loss("tweedie", power=power) for power in (-1, 0, 3)),
    *(get_loss("huber", gamma=gamma) for gamma in (1e-30, 1e-6, 1e6, 1e30)),
    get_loss("bce", epsilon=1e-3),
    get_loss("cce", reduction="sum"),
    get_loss("quantile", quantile=0.99),
]


@pytest.mark.parametrize("loss", OURS, ids=repr)
def test_our_losses_pass(loss):
    for seed in range(3):
        report = parity.assert_parity(loss, loss, seed=seed)
        assert "float64" in report.precisions


@pytest.mark.parametrize("loss", OURS, ids=repr)
def test_a_small_factor_is_caught_for_every_loss(loss):
    def scaled(p, y):
        value, gradient = loss.value_and_gradient(p, y)
        return value * 1.001, gradient * 1.001

    assert parity.compare(scaled, loss).causes == ["constant factor"]


def torch_losses():
    import torch
    from torch.nn import functional as F

    return [
        (F.mse_loss, MSELoss()),
        (F.l1_loss, "mae"),
        (torch.nn.HuberLoss(delta=0.3), HuberLoss(gamma=0.3)),
        (torch.nn.HuberLoss(delta=50.0, reduction="sum"), HuberLoss(50, reduction="sum")),
        (F.smooth_l1_loss, "smooth_l1"),
        (F.binary_cross_entropy, "bce"),
        (F.binary_cross_entropy_with_logits, get_loss("bce", from_logits=True)),
        (F.cross_entropy, get_loss("cce", from_logits=True)),
        (lambda p, y: F.nll_loss(p, y.argmax(1)), "class_nll"),
        (lambda p, y: F.kl_div((p + 1e-12).log(), y, reduction="batchmean"), "kl_div"),
        (lambda p, y: F.poisson_nll_loss(p, y) + (torch.xlogy(y, y) - y).mean(), "poisson"),
        (lambda p, y: F.relu(1 - (2 * y - 1) * p).mean(), "hinge"),
        (lambda p, y: ((1 + (p - y) ** 2).sqrt() - 1).mean(), "pseudo_huber"),
    ]


def test_pytorch_passes():
    pytest.importorskip("torch")
    for loss, reference in torch_losses():
        for seed in range(3):
            parity.assert_parity(parity.from_torch(loss), reference, seed=seed)
        parity.assert_parity(reference, parity.from_torch(loss))


def test_labels_only_candidate():
    torch = pytest.importorskip("torch")
    labelled = parity.from_torch(lambda p, y: torch.nn.functional.cross_entropy(p, y.argmax(1)))
    reference = get_loss("cce", from_logits=True)
    assert parity.compare(labelled, reference).causes == ["soft targets"]
    assert parity.compare(labelled, reference, soft_targets=False).passed


def test_jax_passes_and_keeps_its_precision():
    jax = pytest.importorskip("jax")
    report = parity.assert_parity(parity.from_jax(lambda p, y: abs(p - y).mean()), "mae")
    assert report.precisions == ("float32", "float64")
    assert jax.numpy.ones(1).dtype == np.float32


def naive_huber(p, y):
    r = p - y
    terms = np.where(abs(r) <= 1, r * r / 2, abs(r) - p.dtype.type(0.5))
    return np.cumsum(terms, dtype=p.dtype)[-1] / p.size, np.clip(r, -1, 1) / p.size


def test_tolerance_follows_size():
    options = {"precision": "float32", "shapes": [10**6]}
    assert parity.compare(naive_huber, "huber", **options).passed

    def drifting(p, y):
        value, gradient = naive_huber(p, y)
        return value * (1.02 if p.size > 10**5 else 1), gradient

    assert parity.compare(drifting, "huber", **options).causes == ["large arrays"]


@given(st.floats(1e-3, 1e3).filter(lambda factor: abs(factor - 1) > 1e-3), st.integers(0, 10**6))
def test_any_factor_is_measured(factor, seed):
    report = parity.compare(
        lambda p, y: [factor * part for part in naive_huber(p, y)], "huber", seed=seed
    )
    assert report.causes == ["constant factor"]
    assert float(report.failures[0].message.split()[2]) == pytest.approx(factor, rel=1e-3)


def test_the_example_reproduces_the_error():
    def doubled(p, y):
        value, gradient = naive_huber(p, y)
        return value, 2 * gradient

    worst = parity.compare(doubled, "huber", precision=np.float32).worst
    assert worst.got == doubled(worst.predicted, worst.expected)[1][worst.index]
    assert worst.relative == pytest.approx(1)
    assert 2**23 <= worst.ulps <= 2**24
    assert worst.predicted.shape == (1, 1)
    with pytest.raises(AssertionError, match="gradient: constant factor: it is 2 times"):
        parity.assert_parity(doubled, "huber")


@pytest.mark.parametrize(
    ("name", "parameter", "value"),
    [("huber", "gamma", 0.5), ("tukey", "gamma", 3), ("quantile", "quantile", 0.9)],
)
def test_another_parameter_is_measured(name, parameter, value):
    report = parity.compare(get_loss(name, **{parameter: value}), name)
    assert report.causes == ["different parameter"]
    assert f"{parameter} = {value}," in str(report)


def test_same_seed_same_report():
    reports = [str(parity.compare(naive_huber, "mae", seed=seed)) for seed in (1, 1, 2)]
    assert reports[0] == reports[1] != reports[2]


def test_another_subgradient_is_a_note():
    report = parity.compare(lambda p, y: (abs(p - y).mean(), np.copysign(1, p - y) / p.size), "mae")
    assert report.passed
    assert [note.cause for note in report.notes] == ["kink"]


@pytest.mark.parametrize("e", [1e-15, 1e-12, 1e-7])
def test_floors_as_other_libraries_write_them(e):
    def bce(p, y):
        terms = -y * np.log(p + e) - (1 - y) * np.log(1 - p + e)
        return terms.mean(), (p - y) / (p * (1 - p) + e) / p.size

    def kl_div(p, y):
        p, y = np.clip(p, e, 1), np.clip(y, e, 1)
        return np.sum(y * np.log(y / p)) / len(p), -np.where(y > e, y / p, 0) / len(p)

    for candidate in (bce, kl_div):
        report = parity.assert_parity(candidate, candidate.__name__)
        assert {note.cause for note in report.notes} == {"epsilon floor"}


def test_a_shared_wrong_gradient_fails():
    def wrong(p, y):
        return ((p - y) ** 2).mean(), (p - y) / p.size

    assert parity.compare(wrong, wrong).causes == ["inconsistent"]


@pytest.mark.parametrize(
    ("candidate", "cause"),
    [
        (lambda p, y: 1 / 0, "crash"),
        (lambda p, y: None, "crash"),
        (lambda p, y: ((p - y) ** 2, 2 * (p - y)), "wrong shape"),
        (lambda p, y: (((p - y) ** 2).mean(), 2 * (p - y).T / p.size), "transposed layout"),
        (lambda p, y: MSELoss().value_and_gradient(*np.float32([p, y])), "single precision"),
    ],
)
def test_broken_callables(candidate, cause):
    assert parity.compare(candidate, "mse").causes == [cause]


def test_candidate_may_overwrite_and_reuse_its_arrays():
    def in_place(p, y):
        p -= y
        return (p**2).mean(), np.multiply(p, 2 / p.size, out=y)

    assert parity.compare(in_place, "mse").passed


def test_loss_in_python_as_the_reference():
    class Entropy(PointwiseLoss):
        def evaluate(self, p, y):
            return -y * np.log(p) - (1 - y) * np.log(1 - p), (p - y) / (p * (1 - p)), 0.0

    assert parity.compare("bce", Entropy()).passed
    assert not parity.compare("focal", Entropy()).passed


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"candidate": 3}, TypeError, "candidate must be"),
        ({"candidate": athena_py.MSELoss}, TypeError, "candidate must be"),
        ({"reference": MSELoss(reduction="none")}, ValueError, "reference must reduce"),
        ({"reference": lambda p, y: 1.0}, TypeError, "reference must return"),
        ({"reference": lambda p, y: (np.nan, p)}, ValueError, "not finite"),
        ({"precision": "half"}, ValueError, "precision must be"),
        ({"shapes": [(0, 3)]}, ValueError, "shapes must hold"),
        ({"shapes": [(10**6, 10**6)]}, ValueError, "at most"),
        ({"seed": -1}, ValueError, "seed must be"),
    ],
)
def test_bad_arguments(arguments, error, words):
    with pytest.raises(error, match=words):
        parity.compare(**{"candidate": "mse", "reference": "mse"} | arguments)
