"""An ordinary Flax training loop, which stops forgetting with the lines marked `# +`.

python examples/flax_loop.py

It learns five pairs of Fashion-MNIST classes in turn, each through its own two outputs.
"""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from flax.training.train_state import TrainState
from jax import Array

from drsjax import data, linen, optimizers  # +
from drsjax.settings import DataSettings

PAIRS = (0, 6), (5, 7), (2, 4), (8, 9), (1, 3)


class Net(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = nn.relu(nn.Conv(16, (3, 3), strides=2)(x))
        x = nn.relu(nn.Dense(64)(x.reshape(len(x), -1)))
        x = nn.relu(nn.Dense(64)(x))
        return nn.Dense(2 * len(PAIRS), kernel_init=nn.initializers.zeros)(x)


def logits(params: Any, x: Any, task: Any) -> Array:
    outputs: Any = Net().apply(params, x)
    return outputs.reshape(len(x), -1, 2)[:, task]


@jax.jit
def train_step(state: TrainState, x: Array, y: Array, task: Array) -> TrainState:
    def loss(params: Any) -> Array:
        return optax.softmax_cross_entropy_with_integer_labels(logits(params, x, task), y).mean()

    return state.apply_gradients(grads=jax.grad(loss)(state.params))


def examples(x: np.ndarray, y: np.ndarray, task: int) -> tuple[np.ndarray, np.ndarray]:
    rows = np.isin(y, PAIRS[task])
    return x[rows].astype(np.float32) / 64 - 1, (y[rows] == PAIRS[task][1]).astype(int)


def learn(dataset: data.Dataset, remember: bool, seed: int = 0) -> list[float]:
    """Each task's test accuracy after the last."""
    key, rng = jax.random.key(seed), np.random.RandomState(seed)
    params = Net().init(key, dataset.x_train[:1].astype(np.float32))
    memory = None  # +
    for task in range(len(PAIRS)):
        x, y = examples(dataset.x_train, dataset.y_train, task)
        optimizer = optax.adam(3e-3)
        if remember:
            prox = linen.prox(memory)  # +
            optimizer = optimizers.douglas_rachford(optimizer, prox)  # +
        state = TrainState.create(apply_fn=None, params=params, tx=optimizer)
        for batch in rng.randint(len(x), size=(300, 32)):
            state = train_step(state, x[batch], y[batch], task)
        params = state.params
        if remember:
            params = optimizers.solution(state.opt_state, params, prox)  # +
            memory = linen.remember(memory, partial(logits, task=task), params, x, key)  # +
    tests = (examples(dataset.x_test, dataset.y_test, task) for task in range(len(PAIRS)))
    return [float((logits(params, x, t).argmax(1) == y).mean()) for t, (x, y) in enumerate(tests)]


if __name__ == "__main__":
    sample = data.load(DataSettings("fashion_mnist_sample", image_size=14))
    scores = {"Adam": learn(sample, False), "DRS": learn(sample, True)}
    for name, row in scores.items():
        print(f"{name:5}", *(f"{score:6.1%}" for score in row), f" mean {np.mean(row):.1%}")
