"""The `drsjax` command. It imports JAX only for a command that computes."""

import argparse
import contextlib
import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from drsjax import api, config
from drsjax._registry import EXECUTORS, METHODS
from drsjax.errors import UserError, one_line

if TYPE_CHECKING:
    from drsjax.sweeps.runner import Outcome


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(message)


class _Pairs(argparse.Action):
    """Gathers a repeated `--flag KEY=VALUE` into a dict."""

    def __call__(self, parser: ArgumentParser, given: Namespace, text: Any, *_: object) -> None:
        key, equals, value = text.partition("=")
        pairs = getattr(given, self.dest) or {}
        if not equals or key in pairs:
            parser.error(f"--{self.dest} takes KEY=VALUE, once for each key, not {text}")
        setattr(given, self.dest, {**pairs, key: value})


class _Help(argparse.Action):
    """Prints the flags and the shared settings, or else one method's settings."""

    def __call__(self, parser: ArgumentParser, _: Namespace, method: Any, *__: object) -> None:
        if method is None:
            print(parser.format_help(), "settings and their defaults:", sep="\n")
            print("  --config.seeds='(0,1,2)'")
        elif method not in METHODS:
            raise config.unknown("method", method, METHODS)
        sections = {method: METHODS[method].Settings} if method else config.SHARED
        for name, section in sections.items():
            for key, default, text in config.reference(section):
                print(f"  --config.{name}.{key}={default}\n      {text}")
        parser.exit()


def _job_options(given: Namespace) -> dict[str, Any]:
    job = {key: config.literal(text) for key, text in (given.job or {}).items()}
    return {"workdir": given.workdir, "executor": given.executor, "job": job}


def _check_outcome(outcome: Outcome) -> None:
    if outcome.errors:
        first = next(iter(outcome.errors.values()))
        raise UserError(f"cells that failed: {len(outcome.errors)}, the first with: {first}")
    if all(len(run["failed"]) == len(run["seeds"]) for run in outcome.results.values()):
        raise UserError("every seed diverged; try a lower train.learning_rate")


def _run(given: Namespace) -> None:
    api.run(given.config, given.settings, workdir=given.workdir)


def _inspect(given: Namespace) -> None:
    api.inspect(given.config, given.settings, workdir=given.workdir, examples=given.examples)


def _sweep(given: Namespace) -> None:
    _check_outcome(api.sweep(given.config, given.settings, grid=given.grid, **_job_options(given)))


def _tune(given: Namespace) -> None:
    search = {"trials": given.trials, "space": given.space, "trial_seeds": given.trial_seeds}
    _check_outcome(api.tune(given.config, given.settings, **search, **_job_options(given)))


def _resume(given: Namespace) -> None:
    _check_outcome(api.resume(settings=given.settings, **_job_options(given)))


def _report(given: Namespace) -> None:
    api.report(given.workdirs, given.out)


def _predict(given: Namespace) -> None:
    from drsjax.reporting import tables

    choices = {"method": given.method, "seed": given.seed, "task": given.task, "top": given.top}
    answers = api.predict(given.finished, given.files, reject=given.reject, **choices)
    labels = ("none of these" if answer.label is None else answer.label for answer in answers)
    pairs = zip(answers, labels, strict=True)
    rows = [(a.file, a.task, label, tables.Number(a.probability, 4)) for a, label in pairs]
    table = tables.Table(("File", "Task", "Class", "Probability"), rows)
    print(tables.to_csv(table).rstrip() if given.csv else tables.plain(table))


def _evaluate(given: Namespace) -> None:
    from drsjax.reporting import evaluation

    picture = given.picture or Path(given.finished, "confusion.png")
    choices = {key: getattr(given, key) for key in ("method", "seed", "task", "layout")}
    scores = api.evaluate(given.finished, given.data, picture=picture, **choices)
    print(json.dumps(scores) if given.json else f"{evaluation.text(scores)}\nPicture: {picture}")


def _extend(given: Namespace) -> None:
    choices = {"name": given.name, "method": given.method, "settings": given.settings}
    api.extend(given.finished, given.data, workdir=given.workdir, **choices)


def _check(given: Namespace) -> None:
    from drsjax.reporting import tables

    words, failed = {True: "ok", False: "FAILED", None: "-"}, []
    for name in given.methods:
        # A key of no method here goes to each of them, to be refused.
        others = tuple(f"{other}." for other in given.methods if other != name)
        settings = {key: text for key, text in given.settings.items() if not key.startswith(others)}
        verdicts = api.check(name, settings, scenario=given.scenario)
        rows = [(verdict.check, words[verdict.passed], verdict.detail) for verdict in verdicts]
        print(tables.plain(tables.Table((name, "Result", "Detail"), rows)), end="\n\n", flush=True)
        failed += [f"{name}: {verdict.check}" for verdict in verdicts if verdict.passed is False]
    if failed:
        raise UserError(f"checks that failed: {'; '.join(failed)}")


def _clear_cache(_: Namespace) -> None:
    print("\n".join(f"Deleted {path}" for path in api.clear_cache()) or "Nothing is cached.")


_WITH_A_CONFIG = _run, _inspect, _sweep, _tune
_WITH_SETTINGS = *_WITH_A_CONFIG, _resume, _extend, _check
_COMPUTING = *_WITH_SETTINGS, _predict, _evaluate


def _config_flags(command: ArgumentParser, workdir: str) -> None:
    text = "show this help and the shared settings, or a method's settings"
    command.add_argument("-h", "--help", action=_Help, nargs="?", metavar="METHOD", help=text)
    text = f"a file, or one of {', '.join(config.shipped())}. Methods: {', '.join(METHODS)}"
    command.add_argument("--config", required=True, metavar="FILE[:METHOD,...]", help=text)
    command.add_argument("--workdir", help=f"where results go (default: runs/{workdir})")


def _job_flags(command: ArgumentParser) -> None:
    command.add_argument("--executor", choices=EXECUTORS, help="run groups as submitit jobs")
    text = "one of submitit's parameters, such as gpus_per_node=1 or slurm_partition=gpu"
    command.add_argument("--job", action=_Pairs, metavar="KEY=VALUE", help=text)


def _model_flags(command: ArgumentParser) -> None:
    command.add_argument("finished", metavar="WORKDIR", help="a finished run or tuning")
    command.add_argument("--method", help="needed if the run has several")
    command.add_argument("--seed", type=int, help="default: the lowest")


def _parser() -> ArgumentParser:
    parser = _Parser(prog="drsjax", description="Continual learning by Douglas-Rachford splitting.")
    commands = parser.add_subparsers(dest="command", required=True)

    def add(name: str, handler: Callable[[Namespace], None], purpose: str) -> ArgumentParser:
        has_config = handler in _WITH_A_CONFIG
        command = commands.add_parser(
            name, help=purpose, description=purpose, allow_abbrev=False, add_help=not has_config
        )
        command.set_defaults(handler=handler, plugin=None)
        if handler in _COMPUTING and not has_config:
            command.add_argument("--plugin", help="the file that registers your method or encoder")
        return command

    _config_flags(add("run", _run, "train and evaluate methods on a benchmark"), "NAME-HASH")
    inspect = add("inspect", _inspect, "list and draw the tasks, without training")
    _config_flags(inspect, "NAME-HASH")
    text = "draw single examples of your own data, not class means; the sheet then stores them"
    inspect.add_argument("--examples", action="store_true", help=text)

    sweep = add("sweep", _sweep, "run methods x settings x seeds, computing only missing cells")
    _config_flags(sweep, "NAME-sweep")
    sweep.add_argument("--grid", action=_Pairs, metavar="KEY=A,B,...", help="a setting's values")
    _job_flags(sweep)

    tune = add("tune", _tune, "choose settings on validation data, then test them on other seeds")
    _config_flags(tune, "NAME-tune-HASH")
    tune.add_argument("--trials", type=int, help="for each method (default: 8)")
    text = "a method's setting: its values, or a logarithmic range (default: around the config's)"
    tune.add_argument("--space", action=_Pairs, metavar="KEY=A,B,...|KEY=LOW:HIGH", help=text)
    tune.add_argument("--trial-seeds", metavar="A,B,...", help="default: 100,101")
    _job_flags(tune)

    resume = add("resume", _resume, "finish a workdir under the settings that it stored")
    text = "that of run, extend, sweep or tune. If its data has moved, add --config.data.path"
    resume.add_argument("workdir", metavar="WORKDIR", help=text)
    _job_flags(resume)

    report = add("report", _report, "turn workdirs into an HTML page, with tables and figures")
    report.add_argument("workdirs", nargs="+", metavar="WORKDIR")
    report.add_argument("--out", help="default: WORKDIR/report, or ./report for several")

    predict = add("predict", _predict, "classify image files with a finished run")
    _model_flags(predict)
    predict.add_argument("files", nargs="+", metavar="IMAGE", help="a file, or a folder of them")
    predict.add_argument("--task", help="its name or number (default: an answer for each task)")
    predict.add_argument("--top", type=int, default=3, help="classes to list (default: 3)")
    predict.add_argument("--csv", action="store_true", help="print CSV, not a table")
    predict.add_argument("--reject", action="store_true", help='allow the answer "none of these"')

    evaluate = add("evaluate", _evaluate, "score a finished run on labelled data")
    _model_flags(evaluate)
    evaluate.add_argument("data", metavar="DATA", help="an image folder, an archive or an .npz")
    evaluate.add_argument("--task", help="its name or number (default: each example's own)")
    evaluate.add_argument("--layout", choices=("channels_first", "channels_last"), default="auto")
    evaluate.add_argument("--picture", help="the confusion picture (default: in WORKDIR)")
    evaluate.add_argument("--json", action="store_true", help="print JSON, not a table")

    extend = add("extend", _extend, "teach a finished run a new task, from the new data alone")
    extend.add_argument("finished", metavar="WORKDIR", help="a finished run or tuning")
    extend.add_argument("data", metavar="DATA", help="an image folder, an archive or an .npz")
    extend.add_argument("--method", help="default: all but joint")
    extend.add_argument("--workdir", required=True, help="where the longer run goes")
    extend.add_argument("--name", help="the new task's name (default: that of DATA)")

    check = add("check", _check, "run the contract suite on methods, such as your own")
    check.add_argument("methods", nargs="+", metavar="METHOD")
    check.add_argument("--scenario", choices=("task", "domain", "class"), default="task")

    add("clear-cache", _clear_cache, "delete the cached copies of your own images")
    return parser


def _overrides(arguments: Sequence[str]) -> Mapping[str, str]:
    """Reads `--config.key=value`, `--config.key value` and `--config.flag`."""
    overrides, rest = {}, list(arguments)
    while rest:
        flag, equals, value = rest.pop(0).partition("=")
        prefix, _, key = flag.partition(".")
        if prefix != "--config":
            raise UserError(f"unknown argument {flag}; settings are given as --config.KEY=VALUE")
        if not equals:
            value = rest.pop(0) if rest and not rest[0].startswith("--") else "true"
        overrides[key] = value
    return overrides


@contextlib.contextmanager
def _with_jax() -> Iterator[None]:
    """Keeps compiled programs, unless the user has set up a cache, and explains a full device."""
    import jax

    from drsjax.data.sources import cache

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache.home() / "compiled"))
        jax.config.update("jax_compilation_cache_max_size", 2**30)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        advice = "lower run.device_gb or run.seeds_at_once, and the same workdir resumes"
        raise UserError(f"the device ran out of memory; {advice}") from error


def _dispatch(arguments: Sequence[str] | None) -> None:
    given, rest = _parser().parse_known_args(arguments)
    if rest and given.handler not in _WITH_SETTINGS:
        raise UserError(f"unknown argument {rest[0]}")
    given.settings = _overrides(rest)
    with _with_jax() if given.handler in _COMPUTING else contextlib.nullcontext():
        if given.plugin:
            config.load_plugin(Path(given.plugin).expanduser())
        given.handler(given)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command, and gives its exit status."""
    try:
        _dispatch(arguments)
    except (UserError, OSError) as error:
        print("drsjax: error:", one_line(error), file=sys.stderr)
        return 1
    except MemoryError as error:
        print(f"drsjax: error: the host ran out of memory. {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("drsjax: interrupted; the same command resumes", file=sys.stderr)
        return 130
    return 0
