"""The studies of experiments/paper, and the page that they write."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import toy

from drsjax import config
from drsjax.errors import UserError
from drsjax.store import files
from experiments.paper import __main__ as paper
from experiments.paper import forgetting, page, protocols, records, tables
from experiments.paper.protocols import Arm
from experiments.paper.records import Runs, Store

ROOT = Path(__file__).parents[1]
ARMS = {arm for study in paper.STUDIES.values() for arm in study.ARMS}


def invent(store, arm, learned, drop):
    """Records in which each task ends at `learned`, and has lost `drop` after the next."""
    for seed in arm.seeds:
        size = records.sections(arm, False)["data"]["num_tasks"]
        level = learned + seed / 100 * drop
        record = {
            "accuracy": [[level - drop] * task + [level] for task in range(size)],
            "seconds": learned,
            "config": records.sections(arm, False),
            "environment": {"device": "abacus", "jax": "0"},
            "data": {"name": "invented", "num_train": 1},
        }
        store.records(arm.protocol)[arm.label, seed] = record


def test_the_page_is_what_its_records_give():
    store = Store(ROOT / "results/paper")
    text, figures = paper.compose(store, "paper")
    assert text == (ROOT / "docs/paper.md").read_text(encoding="utf-8")
    assert {ROOT / "docs" / path for path in figures} == set(ROOT.glob("docs/paper/*"))
    wanted = {(arm.protocol, (arm.label, seed)) for arm in ARMS for seed in arm.seeds}
    names = [path.name.removesuffix(".jsonl") for path in store.folder.iterdir()]
    assert {(name, key) for name in names for key in store.records(name)} <= wanted


def test_every_full_setting_is_a_valid_config():
    for name in protocols.PROTOCOLS:
        reduced, full = (config.to_experiment(Arm(name, "joint").resolve(f)) for f in (False, True))
        assert full.train.epochs >= reduced.train.epochs


@pytest.mark.slow
def test_verdicts_follow_the_records(tmp_path):
    store, claims = Store(tmp_path), [c for own in paper.STUDIES.values() for c in own.CLAIMS]
    assert {claim.verdict(store) for claim in claims} == {"No verdict: to be run"}
    for arm in ARMS:
        invent(store, arm, 60, 10)
    for arm in (arm for arm in ARMS if arm.method == "drs_paper"):
        invent(store, arm, 30, 20)
    text, figures = paper.compose(store, "pictures")
    assert text.count("**Not reproduced** under") == len(claims)
    assert len(figures) == 7

    for arm in (arm for arm in ARMS if arm.method in ("drs_paper", "renyi_summed")):
        as_published = arm.protocol != "mlp" or not arm.changes
        invent(store, arm, *((90, 1) if as_published else (80, 1)))
        if arm.method == "renyi_summed":
            invent(store, arm, 60, 5)
    assert {claim.verdict(store) for claim in claims} == {"**Reproduced**"}


def test_one_rival_settles_a_claim_to_lead_but_cannot_confirm_it(tmp_path):
    store, ours = Store(tmp_path), Arm("small", "drs_paper")

    def leads():
        return page.leads(store, tables.acc, [ours], ["ewc", "hat"])

    invent(store, ours, 60, 10)
    invent(store, Arm("small", "ewc"), 50, 10)
    invent(store, Arm("small", "hat", seeds=(0, 1)), 70, 10)
    assert leads() is None
    invent(store, Arm("small", "ewc"), 70, 10)
    assert leads() is False


def test_forgetting_by_block_is_the_papers_formula(rng):
    accuracy = np.where(np.tri(6), rng.uniform(size=(2, 6, 6)), np.nan)
    found = forgetting.by_block(Runs([0, 1], accuracy, np.ones(2)), 3)
    for seed, after, block in np.ndindex(found.shape):
        tasks = [j for j in range(3 * block, 3 * block + 3) if j <= after]
        drops = [accuracy[seed, j, j] - accuracy[seed, after, j] for j in tasks]
        np.testing.assert_allclose(found[seed, after, block], np.mean(drops) if drops else np.nan)


def test_forward_transfer_pairs_the_seeds():
    def runs(seeds, levels):
        return Runs(seeds, np.multiply.outer(levels, np.ones((2, 2))), np.ones(len(seeds)))

    assert runs([0, 1, 2], [10, 20, 30]).fwt(runs([1, 2], [15, 35])).tolist() == [5, -5]


@pytest.fixture
def toy_study(monkeypatch, tmp_path, toy_npz):
    changes = {key: value for key, value in toy.settings().items() if key != "seeds"}
    monkeypatch.setitem(
        protocols.PROTOCOLS, "toy", protocols.Protocol("Toy", toy.CONFIG, changes, {})
    )
    arms = [Arm("toy", "finetune", seeds=seeds) for seeds in ((0,), protocols.TRIAL_SEEDS)]
    monkeypatch.setattr(paper.tuning, "ARMS", arms)
    monkeypatch.chdir(tmp_path)
    return ["tuning", f"--path=cifar100={toy_npz}"]


@pytest.mark.slow
def test_a_study_records_each_seed_once_and_no_trials_test_accuracy(toy_study, tmp_path, capsys):
    paper.main(toy_study)
    store = Store(tmp_path / "results/paper")
    made = [files.read_json(path) for path in tmp_path.glob("runs/paper/**/results.json")]
    assert {found["seeds"][0]: found["acc"] != [None] for found in made} == {0: True, 100: False}
    for found in made:
        (seed,) = found["seeds"]
        (acc,) = (found["validation"] if seed == 100 else found)["acc"]
        runs = store.runs(Arm("toy", "finetune", seeds=(seed,)))
        np.testing.assert_allclose(runs.acc, [100 * acc], atol=0.01)
    assert "2 of its 2 runs" in (tmp_path / "docs/paper.md").read_text(encoding="utf-8")

    capsys.readouterr()
    paper.main(toy_study)
    assert capsys.readouterr().out == "Wrote docs/paper.md\n"
    with pytest.raises(UserError, match="leave none"):
        paper.main([*toy_study, "--only=toy/single"])

    path = store.folder / "toy.jsonl"
    path.write_text(path.read_text().replace('"flip": false', '"flip": true'))
    with pytest.raises(UserError, match=r"has another train\.flip"):
        paper.main(toy_study)


def test_a_record_of_format_1_is_read_and_moves_into_its_protocols_file(tmp_path):
    shutil.unpack_archive(ROOT / "tests/stored/0.9.0/record.zip", tmp_path / "old")
    arm, store = Arm("small", "gpm", seeds=(1,)), Store(tmp_path / "old")
    expected = Store(ROOT / "results/paper").runs(arm).accuracy
    np.testing.assert_array_equal(store.runs(arm).accuracy, expected)
    store.add("small", [], tmp_path / "lock")
    shutil.rmtree(tmp_path / "old/small")
    np.testing.assert_array_equal(Store(tmp_path / "old").runs(arm).accuracy, expected)
