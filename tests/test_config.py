import runpy
from pathlib import Path

import pytest

from drsjax import cli, config

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("name", config.shipped())
def test_shipped_configs_run_both_learners_from_any_folder(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    resolved = config.resolve(f"configs/{name}.py", {})
    assert resolved == config.resolve(name, {})
    is_ours_alone = name == "custom" or name.endswith("_class")
    expected = {"drs_kfac"} if is_ours_alone else {"drs_kfac", "drs_paper"}
    assert expected <= set(config.to_experiment(resolved[1]).methods)


@pytest.mark.parametrize(
    ("flags", "key", "value"),
    [
        (["--config.seeds=(0,1,2,)"], "seeds", (0, 1, 2)),
        (["--config.seeds=[3, 4]"], "seeds", (3, 4)),
        (["--config.seeds", "5"], "seeds", (5,)),
        (["--config.train.flip"], "train.flip", True),
        (["--config.model.sample_latent=false"], "model.sample_latent", False),
        (["--config.train.learning_rate=3e-4"], "train.learning_rate", 3e-4),
        (["--config.data.path=a=1, b.npz"], "data.path", "a=1, b.npz"),
        (["--config.methods=('single','joint')"], "methods", ("single", "joint")),
    ],
)
def test_flag_forms(flags, key, value):
    assert config.resolve("cifar100_small", cli._overrides(flags))[1][key] == value


def test_the_default_workdir_follows_the_settings_but_not_the_methods():
    def folder(spec, **overrides):
        return config.default_workdir(*config.resolve(spec, overrides))

    assert folder("quickstart") == folder("quickstart:single", **{"run.seeds_at_once": "3"})
    assert folder("quickstart") != folder("quickstart", seeds="7")
    assert folder("mnist") != folder("mnist", **{"ewc.stability": "7"})


@pytest.mark.parametrize("page", ["config", "api"])
def test_the_generated_reference_is_current(page):
    script = runpy.run_path(str(ROOT / f"scripts/write_{page}_reference.py"))
    assert script["render"]() in (ROOT / f"docs/{page}.md").read_text(encoding="utf-8")
