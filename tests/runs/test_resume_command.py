"""`drsjax resume` finishes any workdir from what it stored, and only from sound checkpoints."""

import json
import shutil
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
import toy
from orbax.checkpoint import v1 as ocp

import drsjax
from drsjax import api, cli
from drsjax.errors import UserError
from drsjax.store import checkpoints

pytestmark = pytest.mark.usefixtures("counter")

EXTRA = {
    "run": [],
    "sweep": ["--grid=counter.rate_factor=1,2"],
    "tune": ["--trials=2"],
}


def outputs(root):
    """All that a finished workdir says, by path."""
    names = "results.json", "steps.csv", "model.json", "tuning.json", "summary.json"
    files = (path for path in root.rglob("*") if path.name in names)
    return {path.relative_to(root): path.read_text() for path in files}


@pytest.fixture
def cut(toy_npz, tmp_path, interrupt_save):
    """A run of 12 blocks that was stopped with the checkpoints 4 and 5."""
    interrupt_save(6)
    flags = toy.flags(toy_npz, tmp_path / "cut", "counter")
    assert cli.main([*flags, "--config.run.checkpoint_seconds=0"]) == 130
    return tmp_path / "cut"


@pytest.mark.parametrize("command", EXTRA)
@pytest.mark.slow
def test_it_needs_no_config(command, toy_npz, tmp_path, interrupt_save, capsys):
    config = Path(shutil.copy(toy.CONFIG, tmp_path))
    whole, cut = (
        [*toy.flags(toy_npz, tmp_path / name, "", command), f"--config={config}:counter"]
        for name in ("whole", "cut")
    )
    assert cli.main(whole + EXTRA[command]) == 0
    interrupt_save(8)
    assert cli.main(cut + EXTRA[command]) == 130
    config.unlink()
    assert cli.main(["resume", str(tmp_path / "cut")]) == 0
    assert "after task 1 of 3" in capsys.readouterr().out
    assert outputs(tmp_path / "cut") == outputs(tmp_path / "whole")
    assert cli.main(["resume", str(tmp_path / "cut")]) == 0
    assert outputs(tmp_path / "cut") == outputs(tmp_path / "whole")


@pytest.mark.slow
def test_it_finishes_an_added_task(tmp_path, interrupt_save):
    api.run("custom:counter", toy.settings(), arrays=toy.arrays(), workdir=tmp_path / "old")
    new = toy.arrays((30, 30))
    np.savez(tmp_path / "new.npz", x=new["x_train"], y=new["y_train"] + 6)
    arguments, settings = (tmp_path / "old", tmp_path / "new.npz"), {"train.epochs": 12}
    api.extend(*arguments, workdir=tmp_path / "whole", settings=settings)
    interrupt_save(6)
    with pytest.raises(KeyboardInterrupt):
        often = settings | {"run.checkpoint_seconds": 0}
        api.extend(*arguments, workdir=tmp_path / "cut", settings=often)
    assert api.resume(tmp_path / "cut").results["counter"]["task_names"][0][-1] == "new"
    assert outputs(tmp_path / "cut") == outputs(tmp_path / "whole")


def test_data_may_move_but_not_change(toy_npz, tmp_path, interrupt_save, capsys):
    path, root = Path(shutil.copy(toy_npz, tmp_path)), tmp_path / "run"
    interrupt_save(8)
    assert cli.main(toy.flags(path, root, "counter")) == 130
    capsys.readouterr()
    np.savez(path, **toy.arrays((41,) * 6))
    assert "the data differs" in toy.refusal(capsys, ["resume", root])
    path.unlink()
    assert "does not exist" in toy.refusal(capsys, ["resume", root])
    assert cli.main(["resume", str(root), f"--config.data.path={toy_npz}"]) == 0


def test_what_it_refuses(cut, capsys):
    capsys.readouterr()
    before = toy.snapshot(cut)
    for arguments, cause in (
        ([cut, "--config.train.epochs=9"], "train.epochs stays as the workdir has it"),
        ([cut, "--executor=local"], "are for sweeps"),
        ([cut / "counter"], "is not the workdir of"),
    ):
        assert cause in toy.refusal(capsys, ["resume", *arguments])
    assert toy.snapshot(cut) == before


def change_one_number(path):
    """Leaves a checkpoint that Orbax still reads."""
    arrays = ocp.load(path)
    shutil.rmtree(path)
    ocp.save(path, arrays | {"state.draws": arrays["state.draws"] + 1})


def truncate(path):
    for file in path.rglob("d/*"):  # where Orbax keeps the arrays
        file.write_bytes(b"cut")


def remove_the_checksum(path):
    arrays = ocp.load(path)
    shutil.rmtree(path)
    ocp.save(path, {name: array for name, array in arrays.items() if name != "sha256"})


@pytest.mark.parametrize("damage", [change_one_number, remove_the_checksum, truncate])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(damage, cut, tmp_path, capsys):
    sound = shutil.copytree(cut, tmp_path / "sound")
    api.resume(sound)
    damage(cut / "counter/checkpoints/5")
    api.resume(cut)
    assert "Resuming counter after task 1 of 3" in capsys.readouterr().out
    assert outputs(cut) == outputs(sound)


def test_without_a_sound_checkpoint_nothing_is_lost(cut):
    for path in checkpoints.newest_first(cut / "counter/checkpoints"):
        change_one_number(path)
    before = toy.snapshot(cut)
    with pytest.raises(UserError, match=r"5 is damaged.*no earlier one is sound"):
        api.resume(cut)
    assert toy.snapshot(cut) == before


def test_a_damaged_model_makes_no_prediction(cut):
    api.resume(cut)
    change_one_number(cut / "counter/checkpoints/12")
    with pytest.raises(UserError, match="do not match its checksum"):
        api.load(cut)


def test_other_names_make_another_run(tmp_path):
    arrays = toy.arrays((20,) * 4) | {"class_names": list("abcd")}
    arrays |= {f"task_{s}": np.array(["p", "q"])[arrays[f"y_{s}"] // 2] for s in ("train", "test")}
    api.run("custom:counter", arrays=arrays, workdir=tmp_path)
    renamed = {key: np.strings.upper(arrays[key]) for key in ("task_train", "task_test")}
    for changes, cause in (
        ({"class_names": list("bacd")}, "a class's name is a there and b here"),
        (renamed, "a task's name is p there and P here"),
    ):
        with pytest.raises(UserError, match=cause):
            api.run("custom:counter", arrays=arrays | changes, workdir=tmp_path)


def test_the_recorded_release_is_the_codes_own(cut, monkeypatch):
    monkeypatch.setattr(metadata, "version", lambda _: "0.0")
    api.resume(cut)
    stored = json.loads((cut / "counter/results.json").read_text())
    assert stored["environment"]["drsjax"] == drsjax.__version__
