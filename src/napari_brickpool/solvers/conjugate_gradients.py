"""Preconditioned conjugate gradients, on NumPy arrays or on tensors."""

from collections.abc import Callable
from typing import Any, TypeVar

from napari_brickpool.core.errors import BrickpoolError

Vector = TypeVar("Vector", bound=Any)


class NotConverged(BrickpoolError):
    """A solve did not reach its tolerance, so it has no answer."""


def conjugate_gradients(
    apply: Callable[[Vector], Vector],
    precondition: Callable[[Vector], Vector],
    target: Vector,
    tolerance: float,
    most_steps: int,
    on_step: Callable[[int, float], object] = lambda step, error: None,
) -> Vector:
    """Solve `apply(x) = target` for a symmetric, positive definite `apply`. It uses up `target`.

    `precondition` is a rough inverse. It turns the residual into an estimate of the error, and the
    solve ends once no entry of that is above `tolerance`.
    """
    residual = target
    solution: Vector = target * 0
    direction, last = solution * 0, 1.0
    for step in range(most_steps + 1):
        guess = precondition(residual)
        error, size = max(float(guess.max()), -float(guess.min())), float(guess @ residual)
        if error <= tolerance:
            return solution
        on_step(step, error)
        direction *= size / last
        direction += guess
        change, last = apply(direction), size
        if not (size > 0 and (curvature := float(direction @ change)) > 0):
            break
        change *= size / curvature
        residual -= change
        solution += direction * (size / curvature)
    raise NotConverged(
        f"The solve did not converge: after {step:,} steps its error is about {error:.2g}, and it "
        f"should be under {tolerance:g}."
    )
