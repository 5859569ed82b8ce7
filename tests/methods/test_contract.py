"""The contract suite, over every method and over some that are broken on purpose."""

import dataclasses
import functools
import re
from pathlib import Path

import chex
import jax
import numpy as np
import optax
import pytest
import toy

from drsjax import api, cli, methods
from drsjax.methods import METHODS, base, learner
from drsjax.methods.baselines import l2
from drsjax.methods.contract import Contract
from drsjax.store import metrics


def failures(name):
    return {verdict.check for verdict in api.check(name) if verdict.passed is False}


NEED_THE_TASK = "single", "hat", "wsn", "ibpcl", "ban"
# By check, the methods that it does not apply to. Any other that skips it has lapsed.
EXEMPT = {
    "its invariant holds": ("finetune", "joint"),
    "reduces to a base case": (
        *("finetune", "single", "joint", "drs_paper", "tag", "upgd"),
        *("hat", "ibpcl", "ban", "sbmcl"),
    ),
    "finished heads stay put": ("joint", "lwf", "replay", "agem", "pocl"),
}


def cases():
    """`make test` takes ours in every scenario, and each other method in one, by turns."""
    for number, name in enumerate(METHODS):
        scenarios = ["task"] if name in NEED_THE_TASK else ["task", "domain", "class"]
        for scenario in scenarios:
            is_due = name == "drs_kfac" or scenario == scenarios[number % len(scenarios)]
            yield pytest.param(name, scenario, marks=() if is_due else pytest.mark.exhaustive)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "scenario"), list(cases()))
def test_keeps_the_contract(name, scenario):
    verdicts = api.check(name, scenario=scenario)
    assert [verdict for verdict in verdicts if verdict.passed is False] == []
    exempt = {check for check, names in EXEMPT.items() if name in names}
    exempt |= set() if scenario == "task" else {"finished heads stay put"}
    assert {verdict.check for verdict in verdicts if verdict.passed is None} == exempt


def test_only_those_methods_need_the_task():
    context = toy.problem().context
    built = {name: module.build(context, module.Settings()) for name, module in METHODS.items()}
    assert {name for name, method in built.items() if method.needs_task_id} == set(NEED_THE_TASK)


@pytest.mark.usefixtures("registry")
@pytest.mark.slow
def test_finds_a_penalty_that_is_always_zero(capsys):
    def build(context, settings):
        return l2.build(context, dataclasses.replace(settings, stability=0.0))

    methods.register("idle", build, l2.Settings)
    assert cli.main(["check", "idle", "--config.idle.stability=5"]) == 1
    out, err = capsys.readouterr()
    assert re.search(r"differs from finetune +FAILED", out)
    assert err == "drsjax: error: checks that failed: idle: differs from finetune\n"


@pytest.mark.usefixtures("registry")
@pytest.mark.slow
def test_finds_other_faults():
    offsets = np.random.default_rng(0)

    def build(context, settings):
        plain, offset = learner.plain(context, optax.adam(3e-3)), offsets.normal()

        def end_task(state, task, _):
            state = learner.keep_head(state, task)
            params = jax.tree.map(lambda w: w * (1 + 0.01 * offset), state.params)
            return state._replace(params=params, heads=optax.tree.scale(0.9, state.heads))

        def predict(state, task_id, images):
            return plain.predict(state, task_id, images - images.mean() / 9)

        return plain._replace(end_task=end_task, predict=predict)

    methods.register("sloppy", build, l2.Settings, Contract(lambda trial: False))
    assert failures("sloppy") == {
        "a prediction ignores the rest of its batch",
        "its invariant holds",
        "reduces to finetune",
        "a vmapped seed agrees with a lone one",
        "padding changes nothing",
        "finished heads stay put",
    }


@pytest.mark.usefixtures("registry")
def test_a_base_case_that_cannot_be_tried_is_not_skipped(capsys):
    methods.register("typo", l2.build, l2.Settings, Contract(off={"stabilty": 0.0}))
    assert "sets stabilty, but it has no such" in toy.refusal(capsys, ["check", "typo"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ewk"], "unknown method 'ewk'"),
        (["ewc", "--config.si.stability=1"], "si.stability is not a setting of ewc"),
        (["ewc", "--config.ewc.stability=-1"], "ewc.stability must be 0 or more"),
        (["hat", "--scenario=class"], "hat can't be class-incremental"),
    ],
)
def test_check_refuses_in_one_line(capsys, arguments, message):
    assert message in toy.refusal(capsys, ["check", *arguments])


def test_the_table_of_methods_says_what_each_declares():
    page = (Path(__file__).parents[2] / "docs" / "baselines.md").read_text("utf-8")
    table = page.partition("## The methods")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \|[^|]*\|([^|]*)\|", table, re.MULTILINE)
    context = toy.problem().context
    assert {name: needs.strip() for name, needs in rows} == {
        name: ", ".join(METHODS[name].build(context, METHODS[name].Settings()).needs())
        for name in toy.BASELINES
    }


@functools.cache
def trained(name, **settings):
    return toy.run(toy.driver(name, **settings))


@pytest.mark.parametrize("name", toy.PAPER_METHODS)
@pytest.mark.slow
def test_learns_on_the_papers_model(name):
    accuracy = trained(name)[1]
    learned = accuracy[0, -1] if name == "joint" else accuracy[0].diagonal()
    assert learned.mean() >= 0.9


@pytest.mark.parametrize("name", ["kl_summed", "renyi_summed", "kfac_summed"])
@pytest.mark.slow
def test_a_summed_penalty_acts_and_at_zero_is_finetuning(name):
    plain, on, off = (
        history[-1].params["encoder"]["mean"]["kernel"]
        for history, _ in (trained("finetune"), trained(name), trained(name, stability=0.0))
    )
    np.testing.assert_allclose(off, plain, atol=1e-4)
    assert np.abs(on - plain).max() > 1e-2


def test_kl_is_renyi_at_one():
    chex.assert_trees_all_equal(trained("kl_summed")[0], trained("renyi_summed", alpha=1.0)[0])


def test_single_keeps_separate_networks_and_cannot_forget():
    history, accuracy = trained("single")
    networks = history[-1].memory
    for task, state in enumerate(history):
        network = toy.seed(learner.shared(state.params), 0)
        chex.assert_trees_all_equal(toy.seed(networks, np.s_[0, task]), network)
    kernels = networks["encoder"]["mean"]["kernel"][0].reshape(3, -1)
    assert abs(np.corrcoef(kernels)[0, 1]) < 0.2
    assert metrics.bwt(accuracy) == 0


def test_joint_measures_only_the_last_row():
    accuracy = trained("joint")[1][0]
    assert np.isnan(accuracy[:-1]).all()
    assert not np.isnan(accuracy[-1]).any()


def test_without_the_latent_a_head_takes_the_features():
    problem = toy.problem()
    method = problem.method("finetune", base.MethodSettings(latent=False))
    params = jax.eval_shape(method.init, jax.random.key(0)).params
    assert not params["decoder"]
    assert "mean" not in params["encoder"]
    assert params["head"]["kernel"].shape == (64, 2)
