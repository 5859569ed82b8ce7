import json

import numpy as np
import pytest
import toy

from drsjax import api, config
from drsjax.errors import UserError
from drsjax.sweeps import spaces

SPACE = {"finetune.rate_factor": [1e-4, 1, 1e7]}


def tune(root, arrays, names="finetune", trials=None, **changes):
    settings = toy.settings(**changes)
    spec = f"{toy.CONFIG}:{names}"
    return api.tune(spec, settings, trials=trials, space=SPACE, arrays=arrays, workdir=root)


def record(root, method="finetune"):
    return json.loads((root / method / "tuning.json").read_text())


@pytest.mark.parametrize("scenario", ["task", "class"])
@pytest.mark.slow
def test_test_labels_cannot_change_the_choice(scenario, tmp_path):
    """With given tasks and a shared head, they would otherwise decide which outputs compete."""
    arrays = toy.arrays()
    changes = {"data__scenario": scenario, "seeds": 0}
    if scenario == "class":
        arrays |= {f"task_{split}": arrays[f"y_{split}"] // 2 for split in ("train", "test")}
        changes |= {"data__tasks": "given", "readout__kind": "head"}
    shuffled = arrays | {"y_test": np.roll(arrays["y_test"], 5)}
    true, false = (tune(tmp_path / n, a, **changes) for n, a in (("a", arrays), ("b", shuffled)))
    chosen, again = (record(found.workdir) | {"folder": ""} for found in (true, false))
    assert chosen == again
    scores = np.array([trial["validation_acc"] for trial in chosen["trials"]], float).mean(axis=1)
    assert np.isnan(scores).sum() == 1
    assert scores[chosen["winner"]] == np.nanmax(scores) > np.nanmin(scores)
    (label,) = true.results
    assert true.results[label]["accuracy"] != false.results[label]["accuracy"]
    trials = [json.loads(path.read_text()) for path in tmp_path.glob("a/trials/**/results.json")]
    assert len(trials) == 6
    assert all(np.isnan(np.array(trial["accuracy"], float)).all() for trial in trials)


@pytest.mark.slow
def test_winners_run_on_fresh_seeds_and_only_they_are_reported(tmp_path):
    arrays = toy.arrays()
    first = tune(tmp_path, arrays, "finetune,joint", 1, seeds=(0, 100), joint__rate_factor=1e-4)
    found = tune(tmp_path, arrays, "finetune,joint", 2, seeds=(0, 100), joint__rate_factor=1.0)
    assert first.results.keys() != found.results.keys()
    for run in found.results.values():
        own = record(tmp_path, run["method"])
        assert (own["seeds"], run["seeds"], len(own["trials"])) == ([101, 102], [0, 100], 2)
        (rate,) = own["trials"][own["winner"]]["settings"].values()
        assert run["config"][run["method"]]["rate_factor"] == rate
    page = api.report(tmp_path)
    assert len(page.with_name("scores.csv").read_text().splitlines()) == 3
    assert page.with_name("tuning.md").read_text().count("chosen") == 2
    assert api.load(tmp_path, "joint").seed == 0


def trials(space, count=None):
    values = config.resolve(f"{toy.CONFIG}:drs_kfac,drs_paper,finetune", {})[1]
    return spaces.trials(values, space, count)


def test_every_method_gets_as_many_different_trials_and_more_extend_them():
    few, many = trials({}), trials({}, 30)
    for method, own in many.items():
        assert len({tuple(trial.values()) for trial in own}) == 30
        assert few[method] == own[:8]
    assert few["drs_kfac"][0] == {"drs_kfac.rate_factor": 1.0, "drs_kfac.stability": 5.0}
    values = [trial["drs_kfac.stability"] for trial in many["drs_kfac"]]
    assert 0.5 <= min(values) < 1 and 25 < max(values) <= 50


def test_a_small_space_is_tried_whole_and_sets_the_budget():
    found = trials({"drs_kfac.end_at": "x,y", "drs_kfac.inner_steps": "2:4"})
    assert set(map(len, found.values())) == {6}
    assert {tuple(t.values()) for t in found["drs_kfac"]} == {
        (e, k) for e in "xy" for k in (2, 3, 4)
    }


@pytest.mark.parametrize(
    ("options", "changes", "cause"),
    [
        ({"space": SPACE, "trials": 4}, {}, "the space of finetune has only 3"),
        ({"trials": 0}, {}, "at least 1"),
        ({"space": {"train.epochs": "1,2"}}, {}, "shared by all methods"),
        ({"space": {"finetune.rate_factor": "0:1"}}, {}, "0 < LOW < HIGH"),
        ({"trial_seeds": [1, 5]}, {}, "seed 1 is both"),
        ({}, {"data__validation_fraction": 0}, "no validation examples"),
    ],
)
def test_what_is_refused(options, changes, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        settings, root = toy.settings(**changes), tmp_path / "t"
        api.tune(f"{toy.CONFIG}:finetune", settings, arrays=toy.arrays(), workdir=root, **options)
    assert not root.exists()
