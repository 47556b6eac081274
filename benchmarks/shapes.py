"""The pointwise losses away from their tuned case: other calls, layouts, widths and machines."""

import os
import pickle
import subprocess
import sys
from functools import partial

import athena_py  # isort: skip  # noqa: F401  Before PyTorch, which shares its OpenMP runtime
import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from harness import race, report, wanted
from kernel_peers import JAX, LOSSES, TORCH, agree, jitted, make_data, peers_for

SIZES = (37, 30_011, 3_000_017)
# Each runs in a child process: its environment, its launcher, and whether another process is busy.
MACHINES = {
    "one core": ({"OMP_NUM_THREADS": "1"}, ["taskset", "-c", "0"], False),
    "AVX2 build": ({"ATHENA_PY_ISA": "avx2"}, [], False),
    "other core busy": ({}, [], True),
}


def same(ours, theirs):
    agree([ours], [theirs])


def huber_values(p, y):
    r = p - y
    slope = np.clip(r, -1, 1)
    return slope * (r - 0.5 * slope), slope


def other_calls(name, size):
    """Yield each case's name, our call, the peers' calls and the check."""
    p, y = make_data(name, size, "float32")
    loss, formula, tensors = LOSSES[name], JAX[name], (torch.from_numpy(p), torch.from_numpy(y))
    each = type(loss)(**loss.parameters | {"reduction": "none"})
    w = np.random.default_rng(1).random(len(p), "float32")

    def mean(p, y, w=None):
        return jnp.average(formula(p, y), weights=w)

    def numpy_weighted():
        values, slope = huber_values(p, y)
        share = w / w.sum()
        return values @ share, slope * share

    def peers(jax_call, torch_call=None, numpy_call=None):
        calls = {"JAX": jax_call, "PyTorch": torch_call, "NumPy": name == "huber" and numpy_call}
        return {peer: call for peer, call in calls.items() if call}

    in_torch = partial(TORCH[name], *tensors)
    value = peers(jitted(mean, p, y), in_torch, lambda: huber_values(p, y)[0].mean())
    yield "value only", lambda: loss(p, y), value, same
    none = jitted(formula, p, y), partial(in_torch, reduction="none"), lambda: huber_values(p, y)[0]
    yield 'reduction="none"', lambda: each(p, y), peers(*none), same
    weighted = peers(jitted(jax.value_and_grad(mean), p, y, w), None, numpy_weighted)
    yield "weights", lambda: loss.value_and_gradient(p, y, w), weighted, agree
    if not loss.per_sample:
        diagonal = jitted(jax.grad(lambda p, y: jax.grad(mean)(p, y).sum()), p, y)
        hessian = peers(diagonal, None, lambda: (abs(p - y) <= 1) * np.float32(1 / len(p)))
        yield "Hessian", lambda: loss.hessian(p, y), hessian, same


def other_data():
    for size in SIZES:
        p, y = (array.repeat(2)[::2] for array in make_data("huber", size, "float64"))
        yield f"huber, strided, {size:,}", "huber", p, y
        p, y = make_data("bce", size, "float64")
        yield f"bce, soft labels, {size:,}", "bce", p, p[::-1].copy()
    for size in SIZES[1:]:
        for name in "cce", "cce logits":
            for classes in 2, 1000:
                data = make_data(name, size, "float32", classes)
                yield f"{name}, {classes} classes, {size:,}", name, *data
        p, y = make_data("cce logits", size, "float32")
        yield f"cce logits, Fortran order, {size:,}", "cce logits", np.asfortranarray(p), y


def soft_softmax(size):
    (z, _), (y, _) = make_data("cce logits", size, "float32"), make_data("cce", size, "float32")
    y = y[::-1].copy()
    both = jax.value_and_grad(lambda z, y: optax.softmax_cross_entropy(z, y).mean())
    return (
        partial(LOSSES["cce logits"].value_and_gradient, z, y),
        {"JAX": jitted(both, z, y)},
        agree,
    )


def standard(case, name, p, y):
    return race(case, partial(LOSSES[name].value_and_gradient, p, y), peers_for(name, p, y), agree)


def on_machine(machine):
    environment, pinned, busy = MACHINES[machine]
    rival = subprocess.Popen([sys.executable, "-c", "while True: pass" if busy else ""])
    try:
        child = subprocess.run(
            [*pinned, sys.executable, __file__],
            env=os.environ | environment | {"BENCHMARK_MACHINE": machine},
            stdout=subprocess.PIPE,
            check=True,
        )
    finally:
        rival.kill()
    return pickle.loads(child.stdout)


def rows():
    for name in "huber", "bce logits", "cce logits":
        for size in SIZES:
            for what, *contest in other_calls(name, size):
                if wanted(case := f"{name}, {what}, {size:,}"):
                    yield race(case, *contest)
    for case, *data in other_data():
        if wanted(case):
            yield standard(case, *data)
    for size in SIZES:
        if wanted(case := f"cce logits, soft labels, {size:,}"):
            yield race(case, *soft_softmax(size))
    for machine in MACHINES:
        if wanted(machine):
            yield from on_machine(machine)


if machine := os.environ.get("BENCHMARK_MACHINE"):
    cases = [(name, size) for name in ("huber", "bce logits", "cce logits") for size in SIZES[1:]]
    timed = [standard(f"{n}, {machine}, {s:,}", n, *make_data(n, s, "float32")) for n, s in cases]
    sys.stdout.buffer.write(pickle.dumps(timed))
else:
    report(rows())
