"""What users rely on from release to release: stored states, and defaults that were tuned."""

import hashlib
import json
from pathlib import Path

import jax
import pytest
import toy

from drsjax import config, methods
from drsjax._trees import by_name

ROOT = Path(__file__).parents[2]

# A checkpoint opens only under the same names and shapes. To change one, write a migration.
LAYOUTS = {
    "drs_kfac": "e7b87905",
    "drs_paper": "2bf09925",
    "finetune": "52735675",
    "single": "ba948e1d",
    "joint": "5a0c0f03",
    "kl_summed": "e9a1d3f1",
    "renyi_summed": "e9a1d3f1",
    "kfac_summed": "f0b938e6",
    "drs_diagonal": "f3a850fc",
    "drs_l1": "f3a850fc",
    "frozen": "ea4fc55f",
    "l2": "197d51d1",
    "ewc": "e245dd81",
    "si": "0f0f87f1",
    "lwf": "56494f4c",
    "vcl": "68687df3",
    "evcl": "40c394a6",
    "ucl": "b2558c9e",
    "tag": "d1d9abd4",
    "upgd": "35375087",
    "spg": "4daaa907",
    "gpm": "a7d6d424",
    "sgp": "a7d6d424",
    "hat": "ca77a2c3",
    "wsn": "6fa6a618",
    "ibpcl": "f0120d2d",
    "ban": "e0f27154",
    "replay": "2c2ee8b0",
    "agem": "2c2ee8b0",
    "pocl": "2c2ee8b0",
    "sbmcl": "c2c1b316",
}


def layout(name):
    method = toy.problem().method(name, methods.METHODS[name].Settings())
    arrays = by_name(jax.eval_shape(method.init, jax.random.key(0)))
    listed = sorted((key, array.shape, array.dtype.name) for key, array in arrays.items())
    return hashlib.sha256(repr(listed).encode()).hexdigest()[:8]


@pytest.mark.slow
def test_each_methods_state_keeps_its_layout():
    assert {name: layout(name) for name in methods.METHODS} == LAYOUTS


@pytest.mark.parametrize("benchmark", ["cifar100_small", "mnist_small"])
def test_each_baselines_default_is_its_best_trial(benchmark):
    tried = json.loads((ROOT / f"results/baselines/{benchmark}_tuning.json").read_text())["trials"]
    _, values = config.resolve(benchmark, {})
    assert len({len(trials) for trials in tried.values()}) == 1
    for name in set(toy.BASELINES) - {"frozen"}:  # It has only the rate of one task.
        best = max(tried[name], key=lambda trial: trial["validation_acc"])["settings"]
        assert {key: values[f"{name}.{key}"] for key in best} == best, name
