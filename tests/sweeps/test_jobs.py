"""Local jobs share out the GPUs. The GPUs are pretended; the jobs are real processes."""

import functools
import subprocess

import jax
import pytest

from drsjax.errors import UserError
from drsjax.sweeps import jobs

pytestmark = pytest.mark.slow

REPORT = "echo $CUDA_VISIBLE_DEVICES $XLA_PYTHON_CLIENT_PREALLOCATE"


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "local_device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,GPU-8f6a")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "")  # so that it is restored
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE")


@pytest.mark.usefixtures("two_gpus")
@pytest.mark.parametrize(
    ("parameters", "expected"), [({}, {"3", "GPU-8f6a"}), ({"gpus_per_node": 2}, {"3,GPU-8f6a"})]
)
def test_each_job_has_its_gpus_to_itself(parameters, expected, tmp_path, monkeypatch):
    claim = f"{tmp_path}/$CUDA_VISIBLE_DEVICES"
    script = f"mkdir {claim} && sleep 0.5 && rmdir {claim} && {REPORT}"
    job = functools.partial(subprocess.check_output, script, shell=True, text=True)
    monkeypatch.setattr(jobs, "_job", lambda *_: job)
    outputs = [text for _, text in jobs.launcher("local", tmp_path, parameters)(range(3), None)]
    assert set(outputs) == {f"{gpus} false\n" for gpus in expected}
    assert not any(tmp_path.rglob("*.pkl"))  # They would hold the user's arrays.


@pytest.mark.usefixtures("two_gpus")
def test_more_gpus_than_there_are(tmp_path):
    with pytest.raises(UserError, match="this machine has 2 GPUs"):
        jobs.launcher("local", tmp_path, {"gpus_per_node": 3})
