"""The report, on results that are made up, so that their statistics are known."""

import csv
import html
import re

import numpy as np
import pytest
import toy
from markdown_it import MarkdownIt
from PIL import Image
from scipy import stats

from drsjax import api
from drsjax.methods.drs import drs_paper
from drsjax.reporting import comparisons, drawing, figures, gallery, tables
from drsjax.settings import DataSettings, ModelSettings, ReadoutSettings, TrainSettings
from drsjax.store import files, logs, metrics, results, variants
from drsjax.store.spec import RunSpec

ODD = "=a_b <i>5% $\\x$ & [c]|*d*"


def write_run(folder, method, seeds, *, level=0.7, sha256="a" * 64, failed=(), **changes):
    """Gives its accuracy, which depends on the seed and the level alone."""
    noise = [np.random.RandomState([seed, int(100 * level)]).rand(4, 4) for seed in seeds]
    accuracy = np.where(np.tri(4), level + 0.2 * np.array(noise), np.nan)
    accuracy[np.isin(seeds, failed), 1:] = np.nan
    shared = DataSettings(), ModelSettings(), TrainSettings(), ReadoutSettings("head")
    config = RunSpec(method, dict(vars(drs_paper.Settings())), seeds, *shared, {}).config()
    for key, value in changes.items():
        section, name = key.split("__") if "__" in key else (method, key)
        config[section][name] = value
    scores = results.scores(accuracy, np.ones((len(seeds), 4)))
    data = {"name": "x", "num_classes": 8, "num_train": 9, "num_test": 9, "num_test_copies": 0}
    data |= dict.fromkeys(("official_size", "extends", "meta_sha256", "class_names"))
    data |= {"task_names": [], "earlier_settings": []}
    content = {
        **{"method": method, "seeds": list(seeds), "chance": 0.5, **scores, "validation": scores},
        "failed": [{"seed": seed, "task": 2} for seed in failed],
        "gradient_evaluations": [40] * len(seeds),
        "bytes_kept": 1234,
        "readout": "head",
        "by_readout": [{}] * len(seeds),
        **dict.fromkeys(("calibration_error", "novelty_auroc"), [None] * len(seeds)),
        "scenario": "task-incremental",
        **dict.fromkeys(("task_classes", "task_sizes", "task_chance"), [[None] * 4] * len(seeds)),
        "config": config,
        "data": data | {"sha256": sha256},
        "task_names": [["[first]", ODD, "-1+2", "@b"]] * len(seeds),
        "environment": {"device": "cpu", "drsjax": "0", "jax": "0"},
    }
    files.write_json(folder / "results.json", content)
    files.write_json(folder / "timing.json", {"seconds": 10.0 * len(seeds)})
    rows = [logs.Row(seeds[0], task, step, 1, 1, 1 / step) for task in (1, 2) for step in (5, 10)]
    logs.write(folder / "steps.csv", rows)
    return accuracy


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    ours = [write_run(root / f"a{s[0]}", ODD, s, level=0.75) for s in ((0, 1), (2, 3))]
    write_run(root / "low", ODD, (0, 1), level=0.5, alpha=0.5)
    other = write_run(root / "b", "_other", (3, 2, 1, 7), level=0.6, failed=[2])
    single = write_run(root / "c", "single", (0, 1, 2))
    return api.report(root).parent, np.concatenate(ours), other, single


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr(gallery, "build", lambda _: [])


def assert_estimate(row, column, fractions):
    low, high = stats.ttest_1samp(100 * fractions, 0).confidence_interval()
    found = float(row[column]), float(row[f"{column} ci95"])
    assert found == pytest.approx(((low + high) / 2, (high - low) / 2))


def test_intervals_pairs_and_costs(made):
    out, ours, other, single = made
    scores = {row["Method"]: row for row in rows(out / "scores.csv")}
    pooled = scores[f"'{ODD} alpha=2"]
    assert_estimate(pooled, "ACC", ours[:, -1].mean(axis=1))
    assert_estimate(pooled, "BWT", metrics.bwt(ours))
    assert_estimate(pooled, "FWT", np.trace(ours[:3] - single, axis1=1, axis2=2) / 4)
    assert (pooled["Seeds"], scores["_other"]["Seeds"], scores["_other"]["Diverged"]) == (
        "4",
        "3",
        "1",
    )

    pairs = {(row["A"], row["B"]): row for row in rows(out / "differences.csv")}
    pair = pairs[f"'{ODD} alpha=2", "_other"]
    assert_estimate(pair, "ACC, A - B", metrics.acc(ours[[1, 3]]) - metrics.acc(other[[2, 0]]))
    assert (pair["Shared seeds"], pair["A ahead on"], len(pairs)) == ("2", "2", 4)
    for row in rows(out / "costs.csv"):
        assert [row[k] for k in ("Gradient evaluations", "Seconds", "Bytes kept")] == [
            "40",
            "10",
            "1234",
        ]


def test_the_page_is_self_contained_and_has_every_figure(made):
    out = made[0]
    page = (out / "index.html").read_text()
    assert all(link.startswith(("data:", "#")) for link in re.findall('(?:src|href)="(.*?)"', page))
    names = {"over_tasks", "trade_off", "forgetting", "acc_by_alpha", "matrices", "residual"}
    assert {path.stem for path in out.glob("*.pdf")} == names
    assert page.count("<img") == len(names)
    for name in names:
        assert np.asarray(Image.open(out / f"{name}.png")).std() > 5
    assert "seed 2 diverged" in page
    for path in out.iterdir():
        assert re.search(rb'drsjax format 2|"format": 2|,format\n', path.read_bytes()), path


def test_names_stay_text(made):
    out = made[0]
    parser = MarkdownIt().enable(["table", "strikethrough"])
    for page in ((out / "index.html").read_text(), parser.render((out / "tasks.md").read_text())):
        cells = re.findall("<td[^>]*>([^<]*)</td>", page)
        assert {ODD, "[first]", "-1+2", "@b"} <= set(map(html.unescape, cells))
        assert "<i>" not in page
    assert [row["Task"] for row in rows(out / "tasks.csv")] == [
        "[first]",
        f"'{ODD}",
        "'-1+2",
        "'@b",
    ]
    latex = (out / "tasks.tex").read_text()
    assert (
        r"=a\_b \textless{}i\textgreater{}5\% \$\textbackslash{}x\$ \& {[}c{]}\textbar{}" in latex
    )
    (comparison,) = comparisons.build(variants.find([out.parent]))
    (legend,) = figures.over_tasks(comparison.runs(["_other"])).legends
    assert [text.get_text() for text in legend.texts] == ["_other"]
    assert drawing.literal("$a$") == r"\$a\$"


def test_any_name_survives_markdown_and_csv(rng):
    names = ["".join(rng.choice(list("a_*`<>&;#|\\[]()!~=-+@\",'%$"), 8)) for _ in range(300)]
    table = tables.Table(["Name"], [[name] for name in names])
    page = MarkdownIt().enable(["table", "strikethrough"]).render(tables.to_markdown(table))
    assert [html.unescape(c) for c in re.findall("<td[^>]*>([^<]*)</td>", page)] == names
    for name, (cell, _) in zip(
        names, csv.reader(tables.to_csv(table).splitlines()[1:]), strict=True
    ):
        assert cell == "'" * (name[0] in "=+-@") + name


def test_forgetting_by_block_is_the_mean_drop():
    accuracy = np.array([[[0.9, np.nan, np.nan], [0.8, 0.7, np.nan], [0.5, 0.6, 1.0]]])
    found = [figures.block_forgetting(accuracy, np.array(block))[0] for block in ([0, 1], [1])]
    np.testing.assert_allclose(found, [[0, 0.05, 0.25], [np.nan, 0, 0.1]])


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"sha256": "b" * 64}, "data.sha256"),
        ({"data__scenario": "class"}, "data.scenario"),
        ({"data__num_tasks": 4}, "data.num_tasks"),
        ({"train__epochs": 1}, "train.epochs"),
        ({"model__encoder": "mlp"}, "model.encoder"),
    ],
)
def test_other_data_or_protocols_are_not_pooled(change, named, tmp_path, undrawn):
    write_run(tmp_path / "a", "single", (0, 1))
    write_run(tmp_path / "b", "single", (2, 3), **change)
    write_run(tmp_path / "c", "single", (1, 4), data__path="moved.npz")
    page = api.report([tmp_path / name for name in "abc"], tmp_path / "out")
    seeds = [[row["Seed"] for row in rows(page.with_name(f"{n}_seeds.csv"))] for n in (1, 2)]
    assert seeds == [["0", "1", "4"], ["2", "3"]]
    assert f"Runs that differ in {named} are kept in separate" in page.read_text()
    assert "repeats a seed, which counts once" in page.read_text()


def test_a_report_replaces_its_own_files_and_no_others(tmp_path, undrawn, capsys):
    for name in ("a", "b"):
        write_run(tmp_path / "runs" / name, name, (0,))
    out = api.report(tmp_path / "runs", tmp_path / "out").parent
    (out / "mine.txt").write_text("")
    assert (out / "differences.md").exists()
    api.report(tmp_path / "runs" / "a" / "results.json", out)
    assert (out / "mine.txt").exists() and not (out / "differences.md").exists()
    (tmp_path / "index.html").write_text("mine")
    for arguments, cause in (
        ([tmp_path / "runs", f"--out={tmp_path}"], "index.html is not part of a report"),
        ([tmp_path / "none"], "does not exist"),
        ([out], "holds no drsjax run"),
        ([out / "report.json"], "is not a drsjax file"),
    ):
        assert cause in toy.refusal(capsys, ["report", *arguments])


def test_one_seed_and_no_sound_seed_still_draw(tmp_path):
    write_run(tmp_path / "a", "a", (0,))
    write_run(tmp_path / "b", "b", (0,), failed=[0])
    scores = rows(api.report(tmp_path).with_name("scores.csv"))
    assert [(bool(row["ACC"]), row["ACC ci95"]) for row in scores] == [(True, ""), (False, "")]
