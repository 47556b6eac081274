import json

import numpy as np
import pytest

from athena_py import HuberLoss, get_loss, parity
from athena_py.parity import upstream_loss

NAMES = ["mse", "mae", "huber", "bce", "cce", "nll"]


@pytest.fixture(scope="module")
def recorded(shared):
    return json.loads((shared / "parity" / "athena-recorded.json").read_text())


def check_blocks(case, blocks):
    loss, total = upstream_loss(case["loss"], **case["params"]), 0.0
    for predicted, expected, right in blocks:
        value, gradient = loss(predicted, expected)
        np.testing.assert_allclose(gradient, np.array(right, float), rtol=5e-7)
        total += value
    np.testing.assert_allclose(total, float(case["reported_loss"]), rtol=1e-6)


def test_every_recorded_case(recorded):
    keys = ("predicted", "expected", "gradient")
    for case in recorded["cases"]:
        check_blocks(case, [[case[key] for key in keys]])
    for case in recorded["block_cases"]:
        flat = ([block for row in case[key] for block in row] for key in keys)
        check_blocks(case, zip(*flat, strict=True))
    assert {case["loss"] for case in recorded["cases"]} == set(NAMES)


@pytest.mark.parametrize(
    ("name", "predicted", "expected", "value", "gradient"),
    [
        ("mse", 1.6444374, 1.1786727, 0.108468406, 0.46576476),
        ("mae", -2.0998406, 0.8494271, 1.4746339, 0.5),
        ("huber", -1.0388539, -0.8296389, 0.021885455, -0.20921499),
        ("bce", 0.44029006, 1.0, 0.82032156, -2.27123),
        ("cce", 0.91780204, 1.0, 0.08577356, -1.0895596),
        ("nll", 0.48430952, 2.4297657, -0.66549647, 0.5140183),
    ],
)
def test_figures_recorded_from_athena(name, predicted, expected, value, gradient):
    got = upstream_loss(name)([[predicted]], [[expected]])
    assert got[0].dtype == got[1].dtype == np.float32
    np.testing.assert_allclose([got[0], got[1][0, 0]], [value, gradient], rtol=1e-6)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("name", "causes"),
    [
        ("mse", {("value", "constant factor"), ("gradient", "constant factor")}),
        (
            "mae",
            {
                ("value", "constant factor"),
                ("gradient", "constant factor"),
                ("gradient", "lost sign"),
                ("consistency", "inconsistent"),
            },
        ),
        ("huber", {("gradient", "sum against mean"), ("consistency", "inconsistent")}),
    ],
)
def test_differences_from_ours_are_named(name, causes, seed):
    report = parity.compare(upstream_loss(name), name, seed=seed)
    assert {(failure.check, failure.cause) for failure in report.failures} == causes
    other_way = parity.compare(name, upstream_loss(name), seed=seed)
    assert set(other_way.causes) == {cause for _, cause in causes} - {"inconsistent"}


def test_cce_differs_only_near_epsilon():
    for pair in (upstream_loss("cce"), "cce"), ("cce", upstream_loss("cce")):
        report = parity.assert_parity(*pair)
        assert report.precisions == ("float32",)
        assert {note.cause for note in report.notes} == {"epsilon floor"}
        assert all(note.example.predicted.min() < 1e-4 for note in report.notes)


@pytest.mark.parametrize("name", NAMES)
def test_a_faithful_port_passes(name):
    report = parity.assert_parity(lambda p, y: upstream_loss(name)(p, y), upstream_loss(name))
    assert ("inconsistent" in {note.cause for note in report.notes}) == (name in ("mae", "huber"))


def test_names_and_parameters():
    assert upstream_loss("huber", gamma=0.5)([3], [0])[0] == HuberLoss(0.5)([3], [0])
    with pytest.raises(ValueError, match="name must be one of"):
        upstream_loss("tukey")
    with pytest.raises(TypeError, match="no parameter 'gamma'"):
        upstream_loss("mse", gamma=1)
    with pytest.raises(ValueError, match="gamma must be positive"):
        upstream_loss("huber", gamma=0)
    with pytest.raises(ValueError, match="unknown loss"):
        get_loss("upstream_huber")
