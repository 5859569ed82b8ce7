"""Reproduces the Split MNIST table of Hsu, Liu, Ramasamy and Kira (2018, arXiv 1810.12488).

    python experiments/hsu2018.py --path=mnist.npz --workdir=DIR

It runs our methods under their protocol and coefficients, prints both tables, and writes
DIR/table.json. Nothing is tuned. A cell agrees within 2 points or two of their deviations.
"""

import argparse
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from tabulate import tabulate

from drsjax import api, data, methods, models
from drsjax.methods.base import Context, Method, Task
from drsjax.methods.learner import State
from drsjax.models import Params
from drsjax.reporting.terminal import mean_and_spread
from drsjax.settings import DataSettings
from drsjax.store import files

SCENARIOS, WIDTH = ("task", "domain", "class"), 400
# Their Table 2: the mean and the deviation of 10 runs, by scenario.
PUBLISHED = {
    "finetune": ((93.46, 2.01), (55.16, 1.38), (19.71, 0.08)),
    "l2": ((98.18, 0.96), (66.00, 3.73), (22.52, 1.08)),
    "ewc": ((97.70, 0.81), (58.85, 2.59), (19.80, 0.05)),
    "si": ((98.56, 0.49), (64.76, 3.09), (19.67, 0.09)),
    "replay": ((99.40, 0.08), (95.16, 0.49), (90.78, 0.85)),
    "joint": ((99.52, 0.16), (98.59, 0.15), (97.53, 0.30)),
}
# Their scripts' coefficients. Their penalties lack our factor of 1/2.
COEFFICIENTS = {"l2": (0.01, 0.5, 100), "ewc": (100, 100, 600), "si": (300, 3000, 600)}
CHANGES: dict[str, dict[str, Any]] = {
    "ewc": {"anchors": "each", "labels": "likeliest", "examples": 0, "temperature": 1.0},
    "si": {"damping": 0.1},
    "replay": {"buffer_size": 1100, "stability": 1.0},
}


def uniform(key: Array, shape: Any, dtype: Any = jnp.float32, inputs: int = WIDTH) -> Array:
    """PyTorch's default for a dense layer."""
    return jax.random.uniform(key, shape, dtype, -1, 1) / inputs**0.5


def encoder(images: Array, *_: Any) -> Array:
    """Their MLP, on images that are padded to 32x32 and standardised as theirs are."""
    pixels = jnp.pad(images * 64 + 127.5, ((0, 0), (2, 2), (2, 2), (0, 0))) / 255
    x = ((pixels - 0.1) / 0.2752).reshape(len(images), -1)
    for inputs in (x.shape[1], WIDTH):
        first = jax.tree_util.Partial(uniform, inputs=inputs)
        x = nn.relu(nn.Dense(WIDTH, kernel_init=first, bias_init=first)(x))
    return x


def register(name: str) -> None:
    """Adds hsu_NAME, whose heads start at random and whose Adam carries on from task to task."""

    def build(context: Context, settings: Any) -> Method:
        def random_like(key: Array, head: Params) -> Params:
            return optax.tree.random_like(jax.random.fold_in(key, 2), head, uniform)

        def network(key: Array) -> Params:
            params = context.model.init(key)  # Its decoder is the shared head, or nothing.
            return params | {"decoder": random_like(key, params["decoder"])}

        model = context.model._replace(init=network)
        method = methods.METHODS[name].build(context._replace(model=model), settings)

        def with_head(state: State, key: Array) -> State:
            head = random_like(key, state.params["head"])
            return state._replace(params=state.params | {"head": head})

        def begin_task(state: State, task: Task) -> State:
            def is_adam(node: Any) -> bool:
                return isinstance(node, optax.ScaleByAdamState)

            new = method.begin_task(state, task)
            pair = state.optimizer_state, new.optimizer_state
            moments = jax.tree.map(lambda a, b: a if is_adam(a) else b, *pair, is_leaf=is_adam)
            new = new._replace(optimizer_state=moments)
            return new if method.moves_heads else with_head(new, task.key)

        return method._replace(
            init=lambda key: with_head(method.init(key), key), begin_task=begin_task
        )

    methods.register(f"hsu_{name}", build, methods.METHODS[name].Settings)


def measure(name: str, scenario: str, seeds: int, arrays: Any, root: Path) -> list[float]:
    """Each seed's ACC. The tasks are the pairs of classes in order."""
    register(name)
    models.register_encoder("hsu_mlp", encoder)
    arrays = arrays | {f"task_{split}": arrays[f"y_{split}"] // 2 for split in ("train", "test")}
    chosen = {"latent": False, "schedule": "constant", "rate_factor": 1.0, **CHANGES.get(name, {})}
    if name in COEFFICIENTS:
        chosen["stability"] = 2.0 * COEFFICIENTS[name][SCENARIOS.index(scenario)]
    settings = {
        "seeds": range(seeds),
        "data.scenario": scenario,
        "data.tasks": "given",
        "data.validation_fraction": 0.0,
        "data.output_multiple": 1,
        "readout.kind": "head",
        "model.encoder": "hsu_mlp",
        **{f"hsu_{name}.{key}": value for key, value in chosen.items()},
    }
    results = api.run(f"mnist:hsu_{name}", settings, arrays=arrays, workdir=root / scenario)
    return results[f"hsu_{name}"]["acc"]


def cell(acc: list[float], mean: float, deviation: float) -> str:
    agrees = abs(100 * np.mean(acc) - mean) <= max(2, 2 * deviation)
    return f"{mean_and_spread(acc)} ({mean:.1f} ± {deviation:.1f}){'' if agrees else ' MISSED'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", required=True, type=Path)
    parser.add_argument("--path", default="", help="a local copy of MNIST")
    parser.add_argument("--seeds", type=int, default=10, help="how many")
    options = parser.parse_args()
    mnist = data.load(DataSettings("mnist", options.path))
    arrays = {key: getattr(mnist, key) for key in ("x_train", "y_train", "x_test", "y_test")}
    acc = {}
    for name in PUBLISHED:
        acc[name] = {s: measure(name, s, options.seeds, arrays, options.workdir) for s in SCENARIOS}
    files.write_json(options.workdir / "table.json", {"seeds": options.seeds, "acc": acc})
    rows = [
        [name, *(cell(acc[name][s], *theirs) for s, theirs in zip(SCENARIOS, row, strict=True))]
        for name, row in PUBLISHED.items()
    ]
    print("\nTest ACC in percent: ours (theirs)\n")
    print(tabulate(rows, ("Method", *SCENARIOS), "github"))


if __name__ == "__main__":
    main()
