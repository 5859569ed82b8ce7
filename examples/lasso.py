"""A lasso, |A w - b|^2 / 2 + weight |w|_1, by Douglas-Rachford splitting.

python examples/lasso.py
"""

from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from drsjax import prox, splitting

rng = np.random.RandomState(0)
a = rng.normal(size=(60, 100)) / 60**0.5
truth = np.zeros(100)
truth[[3, 41, 77]] = 2.0, -3.0, 1.5
b = a @ truth + 0.01 * rng.normal(size=60)
weight = 0.1


def least_squares(v: Array, step_size: ArrayLike) -> Array:
    """The prox of |A w - b|^2 / 2."""
    return jnp.linalg.solve(jnp.eye(100) + step_size * (a.T @ a), v + step_size * (a.T @ b))


result = splitting.solve(
    least_squares, partial(prox.l1, weight=weight), jnp.zeros(100), step_size=1.0, num_steps=200
)

# x and y agree at convergence, but only y, which comes from the l1 prox, has exact zeros.
for index in np.flatnonzero(result.y):
    print(f"w[{index}] = {result.y[index]:.2f}, truly {truth[index]:.2f}")
print(f"residual {result.residual[-1]:.0e}")
