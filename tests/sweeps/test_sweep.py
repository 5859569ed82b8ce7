import json
import os
import shutil
import signal
import sys
import threading
import time
from dataclasses import dataclass

import numpy as np
import pytest
import toy
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from drsjax import api, cli, methods
from drsjax.engine import capacity
from drsjax.methods import METHODS, base, finetune
from drsjax.runs import recording
from drsjax.settings import setting
from drsjax.store import logs

pytestmark = pytest.mark.slow

RATES = {"finetune.rate_factor": [0.25, 1]}


def sweep(root, names="finetune", grid=RATES, executor=None, **changes):
    spec, settings = f"{toy.CONFIG}:{names}", toy.settings(**changes)
    return api.sweep(
        spec, settings, grid=grid, arrays=toy.arrays(), workdir=root, executor=executor
    )


def cell(root, pattern):
    (folder,) = root.glob(pattern)
    return folder


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return sweep(tmp_path_factory.mktemp("sweep"), run__tensorboard=True)


@pytest.fixture
def trained(monkeypatch):
    """The names of the cells of each group that trains."""
    names, train = [], recording.train

    def watched(driver, folder, run, labels, *start):
        names.append([label.name for label in labels])
        return train(driver, folder, run, labels, *start)

    monkeypatch.setattr(recording, "train", watched)
    return names


@toy.only_on_a_cpu
def test_a_cell_is_the_plain_run_bit_for_bit(original, tmp_path):
    settings = toy.settings(seeds=1, finetune__rate_factor=1)
    api.run(f"{toy.CONFIG}:finetune", settings, arrays=toy.arrays(), workdir=tmp_path)
    folder = cell(original.workdir, "finetune/rate_factor=1-*/seed_1")
    for name in ("results.json", "steps.csv", "model.json", "run.json"):
        assert (folder / name).read_bytes() == (tmp_path / "finetune" / name).read_bytes()
    np.testing.assert_equal(toy.checkpoint(folder), toy.checkpoint(tmp_path / "finetune"))
    assert api.load(folder.parent, seed=1).tasks == ["1", "2", "3"]
    assert not (original.workdir / "unfinished").exists()


@pytest.mark.parametrize(
    ("name", "grid"),
    [
        ("drs_kfac", {"drs_kfac.stability": [0.1, 500], "drs_kfac.step_size": [0.1, 3]}),
        ("drs_paper", {"drs_paper.alpha": [0.5, 2], "train.learning_rate": [1e-3, 4e-3]}),
    ],
)
def test_settings_and_seeds_share_one_vmapped_program(name, grid, tmp_path, monkeypatch, trained):
    build, traces = METHODS[name].build, []

    def counting(context, settings):
        method = build(context, settings)
        return method._replace(step=lambda *args: traces.append(1) or method.step(*args))

    monkeypatch.setattr(METHODS[name], "build", counting)
    monkeypatch.setattr(capacity, "seed_bytes", lambda *_: (1, 1))  # A GPU's plan traces it too.
    changes = {"train__epochs": 3, f"{name}__inner_steps": 2, "drs_paper__prox_g_steps": 1}
    changes["drs_paper__prox_g_rate"] = 0.2
    found = sweep(tmp_path / "all", name, grid, run__seeds_at_once=8, **changes)
    assert (len(traces), list(map(len, trained)), len(found.results)) == (1, [8], 4)
    key = "state.params.encoder.mean.kernel"
    folders = sorted(tmp_path.glob("all/*/*/seed_1"))
    kernels = [toy.checkpoint(folder)[key] for folder in folders]
    last = json.loads((folders[-1] / "run.json").read_text())["config"]
    chosen = {k.replace(".", "__"): last[k.split(".")[0]][k.split(".")[1]] for k in grid}
    settings = toy.settings(seeds=1, **changes, **chosen)
    api.run(f"{toy.CONFIG}:{name}", settings, arrays=toy.arrays(), workdir=tmp_path / "one")
    gaps = [np.abs(k - toy.checkpoint(tmp_path / "one" / name)[key]).mean() for k in kernels]
    assert min(gaps[:-1]) > 5 * gaps[-1], gaps


def test_only_missing_cells_run(original, tmp_path, trained):
    root = shutil.copytree(original.workdir, tmp_path / "moved")
    before = toy.snapshot(root)
    assert sweep(root).results == original.results
    # The config's own rate and schedule are cells that the workdir has, under another name.
    sweep(root, grid={"finetune.schedule": ["cosine"]}, finetune__rate_factor=0.25)
    assert not trained
    shutil.rmtree(cell(root, "finetune/rate_factor=1-*/seed_0"))
    found = sweep(root, "finetune,joint", seeds=(2, 0, 1))
    assert [len(names) for names in trained] == [3, 3]
    assert trained[0] == [
        f"finetune rate_factor={s}" for s in ("0.25, seed 2", "1, seed 2", "1, seed 0")
    ]
    assert found.results["finetune rate_factor=1"]["seeds"] == [2, 0, 1]
    after = toy.snapshot(root)
    assert all(after[p] == before[p] for p in before if p.name == "results.json")


def test_an_interrupted_group_resumes_though_seeds_were_added(
    original, tmp_path, interrupt_save, trained, capsys
):
    interrupt_save(8)
    with pytest.raises(KeyboardInterrupt):
        sweep(tmp_path)
    found = sweep(tmp_path, seeds=(0, 1, 2), run__cells_at_once=1)
    assert "after task 1 of 3" in capsys.readouterr().out
    assert list(map(len, trained)) == [4, 4, 1, 1]
    for label, run in original.results.items():
        assert found.results[label]["accuracy"][:2] == run["accuracy"]


@dataclass(frozen=True)
class Fragile(base.MethodSettings):
    broken: bool = setting(False, "")


def test_failed_cells_are_reported_and_stop_no_other(original, toy_npz, tmp_path, registry, capsys):
    def build(context, settings):
        method = finetune.build(context, settings)
        return method._replace(step=lambda *_: 1 / 0) if settings.broken else method

    methods.register("fragile", build, Fragile)
    flags = toy.flags(toy_npz, tmp_path, "fragile", "sweep")
    flags += ["--grid=fragile.broken=true,false", "--grid", "fragile.rate_factor=1e7,1"]
    assert cli.main([*flags, "--grid=data.num_tasks=9,3"]) == 1
    out, err = capsys.readouterr()
    assert "0 (failed: seed 0, 1)" in out
    assert "ZeroDivisionError" in out
    assert "the data has 6 classes" in out
    assert "cells that failed: 12" in err.splitlines()[-1]
    healthy = cell(tmp_path, "fragile/broken=False,rate_factor=1,*/seed_1/results.json")
    expected = original.results["finetune rate_factor=1"]["accuracy"][1]
    assert json.loads(healthy.read_text())["accuracy"] == [expected]


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--grid=finetune.rate=1,2", "did you mean finetune.rate_factor?"),
        ("--grid=finetune.rate_factor=1,-2", "rate_factor must be above 0"),
        ("--grid=finetune.rate_factor=", "is given no values"),
        ("--grid=drs_kfac.alpha=1,2", "drs_kfac is not among the methods"),
        ("--grid=seeds=1,2", "set it with --config.seeds"),
        ("--grid=alpha", "takes KEY=VALUE"),
        ("--config.data.path=nowhere.npz", "does not exist"),
        ("--job=timeout_min=3", "needs an --executor"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(flag, cause, toy_npz, tmp_path, capsys):
    assert cause in toy.refusal(
        capsys, [*toy.flags(toy_npz, tmp_path / "s", "finetune", "sweep"), flag]
    )
    assert not (tmp_path / "s").exists()


def test_commands_keep_out_of_each_others_workdirs(original, toy_npz, capsys):
    for command in ("run", "tune"):
        flags = toy.flags(toy_npz, original.workdir, "joint", command)
        assert "belongs to `drsjax sweep`" in toy.refusal(capsys, flags)


def test_a_sweep_with_single_prints_forward_transfer(tmp_path, capsys):
    results = sweep(tmp_path, "finetune,single", {}, seeds=0).results
    ours, single = (np.diagonal(results[name]["accuracy"][0]) for name in ("finetune", "single"))
    *_, headers, _, row, _ = capsys.readouterr().out.splitlines()
    assert float(row.split()[headers.split().index("FWT")]) == round(
        100 * (ours - single).mean(), 1
    )


def test_a_missing_extra_is_named(toy_npz, tmp_path, monkeypatch, capsys):
    flags = toy.flags(toy_npz, tmp_path / "s", "finetune", "sweep")
    for module, flag, extra in (
        ("submitit", "--executor=slurm", "slurm"),
        ("tensorboardX", "--config.run.tensorboard", "tensorboard"),
    ):
        monkeypatch.setitem(sys.modules, module, None)
        assert f"install drsjax[{extra}]" in toy.refusal(capsys, [*flags, flag])
    assert not (tmp_path / "s").exists()


def test_a_preempted_job_is_queued_again_and_resumes(original, tmp_path, registry):
    """The method is the user's own, so it must also travel to the job."""

    def preempt():
        deadline = time.monotonic() + 200
        while not any(tmp_path.glob("unfinished/*/checkpoints/2")) and time.monotonic() < deadline:
            time.sleep(0.005)
        if (pid := int((tmp_path / "pid").read_text())) != os.getpid():
            os.kill(pid, signal.SIGUSR2)

    def build(context, settings, pid=tmp_path / "pid"):
        pid.write_text(str(os.getpid()))
        return finetune.build(context, settings)

    methods.register("mine", build)
    thread = threading.Thread(target=preempt)
    thread.start()
    grid = {"mine.rate_factor": [0.25, 1]}
    found = sweep(tmp_path, "mine", grid, "local", run__checkpoint_seconds=0)
    thread.join()
    assert not found.errors
    assert "Resuming mine-" in cell(tmp_path, "jobs/*_log.out").read_text()
    for label, run in original.results.items():
        assert found.results[label.replace("finetune", "mine")]["accuracy"] == run["accuracy"]


def scalars(folder, tag):
    events = EventAccumulator(str(folder)).Reload().Scalars(tag)
    return [event.step for event in events], [event.value for event in events]


def test_tensorboard_reads_a_cells_logs(original):
    folder = cell(original.workdir, "finetune/rate_factor=1-*/seed_1")
    steps, values = scalars(folder / "tensorboard", "test/acc")
    assert steps == [1, 2, 3]
    assert values[-1] == pytest.approx(original.results["finetune rate_factor=1"]["acc"][1])
    values = scalars(folder / "tensorboard", "train/loss")[1]
    np.testing.assert_allclose(values, [row.loss for row in logs.read(folder / "steps.csv")], 1e-5)


def test_tensorboard_has_each_step_once_after_a_resume(toy_npz, tmp_path, interrupt_save):
    flags = [*toy.flags(toy_npz, tmp_path, "finetune"), "--config.run.tensorboard"]
    interrupt_save(8)
    for status in (130, 0, 0):
        assert cli.main(flags) == status
        steps = scalars(tmp_path / "finetune/tensorboard/seed_1", "train/loss")[0]
        assert status or steps == [
            36 * task + step for task in range(3) for step in (6, 16, 26, 36)
        ]
