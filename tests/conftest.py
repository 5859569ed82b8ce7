import gc
import os
import socket
from unittest import mock

import pytest

# The test networks are tiny, so compiling them is most of the cost.
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_backend_optimization_level=0"
os.environ["XLA_FLAGS"] += " --xla_llvm_disable_expensive_passes=true"
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"  # Recording them slows tracing.

import jax
import matplotlib
import numpy as np
import toy

from drsjax.methods import METHODS, register
from drsjax.models import ENCODERS
from drsjax.store import checkpoints

jax.config.update("jax_numpy_rank_promotion", "raise")
# For comparisons with references. test_precision.py tries the proxes under a GPU's own rounding.
jax.config.update("jax_default_matmul_precision", "highest")
gc.set_threshold(200_000, 50, 100)  # Tracing makes millions of objects that live on.


@pytest.fixture(scope="session", autouse=True)
def _compile_each_program_once(tmp_path_factory, worker_id):
    """Shares compiled programs among the tests and the commands that they start."""
    base = tmp_path_factory.getbasetemp()
    settings = {
        "jax_compilation_cache_dir": str((base.parent if worker_id != "master" else base) / "jit"),
        "jax_compilation_cache_max_size": 2**32,  # With a limit, it locks its files.
        "jax_persistent_cache_min_compile_time_secs": 0.2,
    }
    for name, value in settings.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)
    os.environ["MPLCONFIGDIR"] = matplotlib.get_cachedir()  # Its list of fonts is slow to make.


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    """Keeps caches out of the home folder, and fails any look-up of a host but loopback."""
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    look_up = socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        assert host == "127.0.0.1", f"a test tried to reach {host}"
        return look_up(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)


@pytest.fixture
def registry():
    """Forgets the methods and encoders that a test registers."""
    with mock.patch.dict(METHODS), mock.patch.dict(ENCODERS):
        yield


@pytest.fixture
def counter(registry):
    """Registers `toy.counter` under that name."""
    register("counter", toy.counter)


@pytest.fixture
def interrupt_save(monkeypatch):
    """`interrupt_save(step)` stops the next run just before it saves `step`."""
    save = checkpoints.save

    def arm(step):
        def interrupted(folder, number, tree):
            if number == step:
                monkeypatch.setattr(checkpoints, "save", save)
                raise KeyboardInterrupt
            save(folder, number, tree)

        monkeypatch.setattr(checkpoints, "save", interrupted)

    return arm


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def toy_npz(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "toy.npz"
    np.savez(path, **toy.arrays())
    return path
