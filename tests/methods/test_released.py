"""What users rely on from release to release: stored states, and defaults that were tuned."""

import hashlib
import json
from pathlib import Path

import pytest
import toy

from drsjax import config, methods
from drsjax._trees import by_name
from drsjax.engine import problems

ROOT = Path(__file__).parents[2]

# A checkpoint opens only under the same names and shapes. To change one, write a migration.
LAYOUTS = {
    "drs_diagonal": "f3a850fc",
    "drs_l1": "f3a850fc",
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
    arrays = by_name(problems.state_shapes(method))
    listed = sorted((key, array.shape, array.dtype.name) for key, array in arrays.items())
    return hashlib.sha256(repr(listed).encode()).hexdigest()[:8]


def test_each_baselines_state_keeps_its_layout():
    assert {name: layout(name) for name in toy.BASELINES} == LAYOUTS


@pytest.mark.parametrize("benchmark", ["cifar100_small", "mnist_small"])
def test_each_baselines_default_is_its_best_trial(benchmark):
    tried = json.loads((ROOT / f"results/baselines/{benchmark}_tuning.json").read_text())["trials"]
    _, values = config.resolve(benchmark, {})
    assert len({len(trials) for trials in tried.values()}) == 1
    for name in toy.BASELINES:
        best = max(tried[name], key=lambda trial: trial["validation_acc"])["settings"]
        assert {key: values[f"{name}.{key}"] for key in best} == best, name
