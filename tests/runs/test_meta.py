"""Meta-training, from the command down."""

import csv
import json

import numpy as np
import pytest
import toy

from drsjax import api, cli
from drsjax.errors import UserError
from drsjax.methods.baselines import sbmcl
from drsjax.runs import meta

pytestmark = pytest.mark.slow


def other_classes(count=8, each=12):
    """Like the toy's, but grey, and of other pictures."""
    rng, labels = np.random.RandomState(1), np.arange(count).repeat(each)
    x = rng.randint(40, 216, (count, 4, 4))[labels] + rng.randint(-40, 41, (len(labels), 4, 4))
    return {"x": x.astype(np.uint8), "y": labels}


def flags(toy_npz, workdir, path):
    own = {"meta_data": "custom", "meta_path": path, "meta_steps": 40, "ways": 4, "shots": 2}
    own |= {"embedding_size": 8, "rate_factor": 1.0}
    return [
        *toy.flags(toy_npz, workdir, "sbmcl"),
        "--config.run.checkpoint_seconds=0",
        "--config.seeds=0",
        *(f"--config.sbmcl.{key}={value}" for key, value in own.items()),
    ]


def test_meta_trains_resumes_and_then_needs_no_meta_data(toy_npz, tmp_path, interrupt_save, capsys):
    np.savez(path := tmp_path / "other.npz", **other_classes())
    assert cli.main(flags(toy_npz, tmp_path / "whole", path)) == 0
    assert "Needs     sbmcl: meta-training" in capsys.readouterr().out
    interrupt_save(3)
    assert cli.main(flags(toy_npz, tmp_path / "cut", path)) == 130
    path = path.rename(tmp_path / "moved.npz")
    assert cli.main(flags(toy_npz, tmp_path / "cut", path)) == 0
    assert "Resuming meta" in capsys.readouterr().out
    whole, cut = (toy.checkpoint(tmp_path / name / "sbmcl") for name in ("whole", "cut"))
    np.testing.assert_equal(whole, cut)

    with (tmp_path / "whole/sbmcl/meta/steps.csv").open() as log:
        losses = [float(row["loss"]) for row in csv.DictReader(log)]
    assert losses[-1] < losses[0] / 2 < np.log(4) / 2  # It starts no worse than guessing.
    assert json.loads((tmp_path / "whole/sbmcl/results.json").read_text())["acc"][0] > 0.8

    path.unlink()
    assert cli.main(flags(toy_npz, tmp_path / "whole", path)) == 0
    assert len(api.load(tmp_path / "whole").predict(toy.arrays()["x_test"], task=1).labels) == 60


def test_a_missing_copy_stops_the_run_before_it_begins(toy_npz, tmp_path, capsys):
    assert "sbmcl.meta_path" in toy.refusal(capsys, flags(toy_npz, tmp_path / "run", "absent.npz"))
    assert not (tmp_path / "run").exists()


def groups(tmp_path, arrays, problem=None, **settings):
    np.savez(path := tmp_path / "meta.npz", **arrays)
    own = {"meta_data": "custom", "meta_path": str(path), "shots": 2} | settings
    return meta.groups(problem or toy.problem(), "sbmcl", sbmcl.Settings(**own))


def test_a_group_is_of_one_class_in_the_streams_form(tmp_path):
    labels = np.arange(3).repeat(9)
    x = np.broadcast_to(np.uint8(50 * labels + 10)[:, None, None], (27, 6, 6))
    found = groups(tmp_path, {"x": x, "y": labels}, meta_invert=True)
    assert found.x_train.shape == (6, 16, 4, 3)
    assert (245 - 50 * found.y_train == found.x_train.T).all()


def test_refuses_what_is_not_other_classes(tmp_path):
    with pytest.raises(UserError, match="shares 240 images with the stream"):
        groups(tmp_path, toy.arrays())
    with pytest.raises(UserError, match="shares its dataset"):
        groups(tmp_path, other_classes(), meta_data="cifar100")
    with pytest.raises(UserError, match="two classes of 14 examples"):
        groups(tmp_path, other_classes(), shots=7)
    problem = toy.problem()
    named = problem._replace(dataset=problem.dataset._replace(class_names=tuple("abcdeF")))
    arrays = other_classes() | {"y": np.array(list("fghijklm")).repeat(12)}
    with pytest.raises(UserError, match="shares the class f"):
        groups(tmp_path, arrays, named)
