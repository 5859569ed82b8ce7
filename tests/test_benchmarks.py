"""The benchmarks' harness and workloads. Nothing here depends on how long anything takes."""

import subprocess
import sys

import jax
import numpy as np
import pytest

from benchmarks import race, suite
from drsjax import models
from drsjax.settings import ModelSettings


def test_ratios_pair_the_rounds():
    assert race.spread(race.ratios([2, 9, 4], [1, 3, 8])) == "2.00 (0.50 to 3.00)"


@pytest.mark.slow
def test_a_race_gives_each_rounds_samples():
    record = race.race({"ours": ("stages.steps", "paper_cnn", 10)}, 2)["ours"]
    assert {key: len(values) for key, values in record.items()}.items() >= {
        ("step_ms", 2),
        ("start_s", 2),
        ("peak_mb", 2),
    }


@pytest.mark.slow
def test_the_gpu_benchmark_loads_no_data_library():
    code = "import sys, benchmarks.__main__, benchmarks.stages; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "drsjax.engine.driver" in loaded
    assert not {"tensorflow_datasets", "ml_collections", "orbax", "torch"} & set(loaded)


@pytest.mark.parametrize("encoder", suite.STEPS)
def test_the_pytorch_network_computes_what_ours_does(encoder, rng):
    torch = pytest.importorskip("torch")
    from benchmarks import torch_model

    model = models.build(ModelSettings(encoder), (32, 32, 3), 10)
    params, peer = jax.jit(model.init)(jax.random.key(0)), torch_model.Network(encoder).eval()
    ours = {f"{part}.{name}": p for part in params for name, p in params[part].items()}
    for kind, prefix in (
        (torch.nn.Conv2d, "Conv"),
        (torch.nn.GroupNorm, "GroupNorm"),
        (torch.nn.Linear, "Dense"),
    ):
        for part in ("encoder", "decoder"):
            layers = (m for m in getattr(peer, part).modules() if isinstance(m, kind))
            for number, layer in enumerate(layers):
                copy_weights(ours.pop(f"{part}.{prefix}_{number}"), layer)
    for name in ("mean", "log_std"):
        copy_weights(ours.pop(f"encoder.{name}"), getattr(peer, name))
    assert not ours

    images = rng.normal(size=(2, 32, 32, 3)).astype(np.float32)
    expected = peer(torch.from_numpy(images).permute(0, 3, 1, 2)).detach()
    np.testing.assert_allclose(
        jax.jit(model.apply)(params, images, None).hidden, expected, atol=1e-3
    )


def copy_weights(params, layer):
    weight = np.array(params.get("kernel", params.get("scale")))
    weight = weight.transpose(3, 2, 0, 1) if weight.ndim == 4 else weight.T
    assert weight.shape == layer.weight.shape
    layer.weight.data = layer.weight.new_tensor(weight)
    layer.bias.data = layer.bias.new_tensor(np.array(params["bias"]))
