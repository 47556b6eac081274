"""PyTorch and JAX losses as candidates or references."""

import importlib
from collections.abc import Callable
from typing import Any

from athena_py._arrays import Array

type ValueAndGradient = Callable[[Array, Array], tuple[Any, Any]]


def from_torch(loss: Callable[[Any, Any], Any]) -> ValueAndGradient:
    """Adapt `loss(predicted, expected)`, which returns a scalar tensor; autograd does the rest."""
    torch = importlib.import_module("torch")

    def value_and_gradient(predicted: Array, expected: Array) -> tuple[Any, Any]:
        with torch.enable_grad():
            leaf = torch.tensor(predicted, requires_grad=True)
            value = loss(leaf, torch.tensor(expected))
            (gradient,) = torch.autograd.grad(value, leaf)
        return value.detach().cpu().numpy(), gradient.numpy()

    return value_and_gradient


def from_jax(loss: Callable[[Any, Any], Any]) -> ValueAndGradient:
    """Adapt `loss(predicted, expected)`, which returns a scalar and can be jitted.

    JAX's 64-bit mode is on for these calls alone.
    """
    jax = importlib.import_module("jax")
    compiled = jax.jit(jax.value_and_grad(loss))

    def value_and_gradient(predicted: Array, expected: Array) -> tuple[Any, Any]:
        with jax.enable_x64(predicted.itemsize == 8):
            value, gradient = jax.device_get(compiled(predicted, expected))
        return value, gradient

    return value_and_gradient
