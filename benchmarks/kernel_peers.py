"""Each pointwise loss's value and gradient as its peers compute them, and data to time them on."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from sklearn._loss import loss as sk
from torch.nn import functional

from athena_py import get_loss

jax.config.update("jax_enable_x64", True)
CORES = len(os.sched_getaffinity(0))
CAUCHY, TUKEY, QUANTILE = 2.385, 4.685, 0.3

LOSSES = {
    **{name: get_loss(name) for name in ("huber", "mse", "mae", "bce", "cce", "class_nll")},
    **{f"{name} logits": get_loss(name, from_logits=True) for name in ("bce", "cce", "focal")},
    **{name: get_loss(name) for name in ("smooth_l1", "pseudo_huber", "log_cosh", "cauchy")},
    **{name: get_loss(name) for name in ("tukey", "poisson", "gamma", "tweedie", "hinge")},
    **{name: get_loss(name) for name in ("focal", "kl_div")},
    "quantile": get_loss("quantile", quantile=QUANTILE),
}


def make_data(name, size, dtype, classes=10):
    """Hard labels for BCE, hinge and focal; integer labels for CCE and NLL; soft ones for KL."""
    rng = np.random.default_rng(0)
    p = rng.standard_normal(size, dtype)
    if LOSSES[name].per_sample:
        p = p[: size - size % classes].reshape(-1, classes)
        y = rng.integers(classes, size=len(p))
        if "logits" not in name:
            p = np.exp(p) / np.exp(p).sum(axis=1, keepdims=True)
        if name == "kl_div":
            y = np.roll(p, 1, axis=1)
        return (np.log(p) if name == "class_nll" else p), y
    if LOSSES[name].classifies:
        y = rng.integers(2, size=size)
        p = 1 / (1 + np.exp(-p)) if name in ("bce", "focal") else p
    elif LOSSES[name].residual:
        y = rng.standard_normal(size, dtype)
    else:
        y = rng.gamma(2.0, size=size) if name == "gamma" else rng.poisson(2.0, size)
    return p, y.astype(dtype)


def scaled(total, slope):
    slope *= 1 / len(slope)
    return total / len(slope), slope


def numpy_mse(p, y):
    r = p - y
    value = r.dot(r) / len(r)
    r *= 2 / len(r)
    return value, r


def numpy_mae(p, y):
    r = p - y
    slope = np.sign(r)
    return scaled(slope.dot(r), slope)


def numpy_quantile(p, y):
    r = p - y
    slope = (r > 0) - r.dtype.type(QUANTILE)
    return scaled(slope.dot(r), slope)


def numpy_huber(p, y):
    r = p - y
    slope = np.minimum(r, 1)
    np.maximum(slope, -1, out=slope)
    return scaled(slope.dot(r) - 0.5 * slope.dot(slope), slope)


def numpy_pseudo_huber(p, y):
    r = p - y
    root = np.sqrt(1 + r * r)
    r /= root
    return scaled(root.sum() - len(r), r)


def numpy_log_cosh(p, y):
    r = p - y
    return scaled(np.log(np.cosh(r)).sum(), np.tanh(r, out=r))


def numpy_cauchy(p, y):
    r = p - y
    spread = 1 + r * r * CAUCHY**-2
    r /= spread
    return scaled(np.log(spread, out=spread).sum() * (CAUCHY**2 / 2), r)


def numpy_tukey(p, y):
    r = p - y
    rest = np.maximum(1 - r * r * TUKEY**-2, 0)
    square = rest * rest
    r *= square
    return scaled((len(r) - square.dot(rest)) * (TUKEY**2 / 6), r)


def numpy_poisson(p, y):
    slope = np.exp(p) - y
    return scaled(slope.sum() + y.dot(np.log(np.maximum(y, 1e-30)) - p), slope)


def numpy_gamma(p, y):
    d = np.log(y) - p
    slope = 1 - np.exp(d)
    return scaled(-slope.sum() - d.sum(), slope)


def numpy_tweedie(p, y):
    root = np.exp(0.5 * p)
    cross = y / root
    return scaled(2 * (root.sum() + cross.sum()) - 4 * np.sqrt(y).sum(), root - cross)


def numpy_bce(p, y):
    signed = (1 - y) - p
    return scaled(-np.log(np.abs(signed)).sum(), np.reciprocal(signed, out=signed))


def numpy_bce_soft(p, y):
    q = 1 - p
    return scaled(-y.dot(np.log(p)) - (1 - y).dot(np.log(q)), (p - y) / (p * q))


def numpy_bce_logits(z, y):
    grown = 1 + np.exp(-z)
    return scaled(np.log(grown).sum() + z.sum() - z.dot(y), 1 / grown - y)


def numpy_focal(p, y):
    miss = np.abs(y - p)
    log_hit = np.log(1 - miss)
    slope = (y - p) * (2 * log_hit - miss / (1 - miss))
    return scaled(-log_hit.dot(miss * miss), slope)


def numpy_hinge(p, y):
    away = 1 - 2 * y
    margin = np.maximum(1 + away * p, 0)
    away *= margin > 0
    return scaled(margin.sum(), away)


def at_labels(p, labels):
    return np.arange(0, p.size, p.shape[1]) + labels


def numpy_class_nll(p, labels):
    at, gradient = at_labels(p, labels), np.zeros(p.shape, p.dtype)
    gradient.ravel()[at] = -1 / len(p)
    return -p.take(at).sum() / len(p), gradient


def numpy_cce(p, labels):
    at, gradient = at_labels(p, labels), np.zeros(p.shape, p.dtype)
    chosen = p.take(at)
    gradient.ravel()[at] = (-1 / len(p)) / chosen
    return -np.log(chosen).sum() / len(p), gradient


def numpy_cce_logits(z, labels):
    at = at_labels(z, labels)
    shifted = np.subtract(z, z.max(axis=1, keepdims=True), order="C")
    chosen = shifted.take(at).sum()
    odds = np.exp(shifted, out=shifted)
    totals = odds @ np.ones(z.shape[1], z.dtype)
    odds *= (1 / len(z) / totals)[:, None]
    odds.ravel()[at] -= 1 / len(z)
    return (np.log(totals).sum() - chosen) / len(z), odds


def numpy_kl_div(p, y):
    ratio = y / p
    value = np.vdot(y, np.log(ratio)) / len(p)
    ratio *= -1 / len(p)
    return value, ratio


numpy_smooth_l1 = numpy_huber


def jax_picked(p, labels):
    return jnp.take_along_axis(p, labels[:, None], axis=1)


def jax_focal(p, y):
    miss = jnp.abs(y - p)
    return -miss * miss * jnp.log1p(-miss)


JAX = {
    "huber": optax.huber_loss,
    "smooth_l1": optax.huber_loss,
    "mse": optax.squared_error,
    "mae": lambda p, y: jnp.abs(p - y),
    "quantile": lambda p, y: jnp.maximum((y - p) * QUANTILE, (y - p) * (QUANTILE - 1)),
    "pseudo_huber": lambda p, y: jnp.sqrt(1 + (p - y) ** 2) - 1,
    "log_cosh": optax.log_cosh,
    "cauchy": lambda p, y: CAUCHY**2 / 2 * jnp.log1p(((p - y) / CAUCHY) ** 2),
    "tukey": lambda p, y: TUKEY**2 / 6 * (1 - jnp.maximum(1 - ((p - y) / TUKEY) ** 2, 0) ** 3),
    "poisson": lambda p, y: jnp.exp(p) - y * p - y + jax.scipy.special.xlogy(y, y),
    "gamma": lambda p, y: p - jnp.log(y) + y * jnp.exp(-p) - 1,
    "tweedie": lambda p, y: 2 * (jnp.exp(p / 2) + y * jnp.exp(-p / 2)) - 4 * jnp.sqrt(y),
    "bce": lambda p, y: -y * jnp.log(p) - (1 - y) * jnp.log1p(-p),
    "bce logits": optax.sigmoid_binary_cross_entropy,
    "focal": jax_focal,
    "focal logits": optax.sigmoid_focal_loss,
    "hinge": lambda p, y: optax.hinge_loss(p, 2 * y - 1),
    "cce": lambda p, labels: -jnp.log(jax_picked(p, labels)),
    "cce logits": optax.softmax_cross_entropy_with_integer_labels,
    "class_nll": lambda p, labels: -jax_picked(p, labels),
    "kl_div": lambda p, y: (y * jnp.log(y / p)).sum(axis=1),
}
TORCH = {
    "huber": functional.huber_loss,
    "smooth_l1": functional.smooth_l1_loss,
    "mse": functional.mse_loss,
    "mae": functional.l1_loss,
    "bce": functional.binary_cross_entropy,
    "bce logits": functional.binary_cross_entropy_with_logits,
    "cce": lambda p, labels: functional.nll_loss(p.log(), labels),
    "cce logits": functional.cross_entropy,
    "class_nll": functional.nll_loss,
    "kl_div": lambda p, y: functional.kl_div(p.log(), y, reduction="batchmean"),
}
SKLEARN = {
    "huber": sk.HuberLoss(delta=1.0),
    "smooth_l1": sk.HuberLoss(delta=1.0),
    "mae": sk.AbsoluteError(),
    "quantile": sk.PinballLoss(quantile=QUANTILE),
    "poisson": sk.HalfPoissonLoss(),
    "gamma": sk.HalfGammaLoss(),
    "tweedie": sk.HalfTweedieLoss(power=1.5),
    "bce logits": sk.HalfBinomialLoss(),
    "cce logits": sk.HalfMultinomialLoss(),
}


def jitted(function, *arrays):
    compiled, arrays = jax.jit(function), [jnp.asarray(array) for array in arrays]
    return lambda: jax.block_until_ready(compiled(*arrays))


def peers_for(name, p, y):
    """Calls that return (mean loss, gradient), with their tensors made beforehand."""
    peers = {"JAX": jitted(jax.value_and_grad(lambda p, y: JAX[name](p, y).mean()), p, y)}
    soft = " soft" if name == "bce" and y[0] % 1 else ""
    if function := globals().get(f"numpy {name}{soft}".replace(" ", "_")):
        peers["NumPy"] = lambda: function(p, y)
    if name in TORCH:
        tensor, target = torch.from_numpy(p).requires_grad_(), torch.from_numpy(y)

        def with_torch():
            value = TORCH[name](tensor, target)
            return value.detach(), torch.autograd.grad(value, tensor)[0]

        peers["PyTorch"] = with_torch
    if name in SKLEARN and p.flags.c_contiguous:
        loss, truth, threads = SKLEARN[name], y.astype(p.dtype), CORES if p.size > 10_000 else 1
        # It leaves out the terms in y alone; they are added here without charge.
        constant = loss.constant_to_optimal_zero(truth).sum() if p.ndim == 1 else 0

        def with_sklearn():
            values, slope = loss.loss_gradient(truth, p, n_threads=threads)
            return scaled(values.sum() + constant, slope)

        peers["scikit-learn"] = with_sklearn
    return peers


def agree(ours, theirs):
    for mine, other in zip(ours, theirs, strict=True):
        mine, other = np.ravel(mine)[:10_000], np.ravel(np.asarray(other))[:10_000]
        tolerance = 2e-3 if mine.dtype == np.float32 else 1e-9
        np.testing.assert_allclose(mine, other, tolerance, tolerance * np.abs(mine).max())
