"""The `drsjax` command."""

import argparse
import ast
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import jax

from drsjax import api, config
from drsjax.data.sources import cache
from drsjax.errors import UserError, one_line
from drsjax.reporting import tables
from drsjax.sweeps import jobs
from drsjax.sweeps.runner import Outcome


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(message)


class _Pairs(argparse.Action):
    """Gathers a repeated `--flag KEY=VALUE` into a dict."""

    def __call__(self, parser: Any, namespace: Any, text: Any, flag: str | None = None) -> None:
        key, equals, value = text.partition("=")
        found = getattr(namespace, self.dest) or {}
        if not equals or key in found:
            parser.error(f"{flag} takes KEY=VALUE, once for each key, not {text}")
        setattr(namespace, self.dest, {**found, key: value})


def _config_flags(command: argparse.ArgumentParser, workdir: str) -> None:
    settings = (
        f"  --config.{section}.{key}={default}\n      {text}"
        for section, rows in config.reference().items()
        for key, default, text in rows
    )
    lines = "settings and their defaults:", "  --config.seeds='(0,1,2)'", *settings
    command.epilog = "\n".join(lines)
    command.add_argument(
        "--config",
        required=True,
        metavar="FILE[:METHOD,...]",
        help=f"a file, or one of {', '.join(config.shipped())}. "
        f"Methods: {', '.join(config.METHODS)}",
    )
    command.add_argument("--workdir", help=f"where results go (default: runs/{workdir})")


def _job_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("--executor", choices=jobs.EXECUTORS, help="run batches as submitit jobs")
    text = "one of submitit's parameters, such as gpus_per_node=1 or slurm_partition=gpu"
    command.add_argument("--job", action=_Pairs, metavar="KEY=VALUE", help=text)


def _model_flags(command: argparse.ArgumentParser, method: str) -> None:
    command.add_argument("finished", metavar="WORKDIR", help="a finished run or tuning")
    command.add_argument("--method", help=method)
    command.add_argument("--plugin", help="the file that registers your own method or encoder")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="drsjax", description="Continual learning by Douglas-Rachford splitting.")
    commands = parser.add_subparsers(dest="command", required=True)

    def add(name: str, purpose: str) -> argparse.ArgumentParser:
        formatter = argparse.RawDescriptionHelpFormatter
        return commands.add_parser(
            name, help=purpose, description=purpose, allow_abbrev=False, formatter_class=formatter
        )

    _config_flags(add("run", "train and evaluate methods on a benchmark"), "NAME-HASH")
    inspect = add("inspect", "list and draw the tasks, without training")
    _config_flags(inspect, "NAME-HASH")
    text = "draw single examples of your own data, not class means; the sheet then stores them"
    inspect.add_argument("--examples", action="store_true", help=text)

    sweep = add("sweep", "run methods x settings x seeds, computing only the missing cells")
    _config_flags(sweep, "NAME-sweep")
    sweep.add_argument("--grid", action=_Pairs, metavar="KEY=A,B,...", help="a setting's values")
    _job_flags(sweep)

    tune = add("tune", "choose settings on validation data, then test the winners on other seeds")
    _config_flags(tune, "NAME-tune-HASH")
    tune.add_argument("--trials", type=int, help="for each method (default: 8)")
    text = "a method's setting: its values, or a logarithmic range (default: around the config's)"
    tune.add_argument("--space", action=_Pairs, metavar="KEY=A,B,...|KEY=LOW:HIGH", help=text)
    tune.add_argument("--trial-seeds", metavar="A,B,...", help="default: 100,101")
    _job_flags(tune)

    report = add("report", "turn workdirs into an HTML page, with tables and figures")
    report.add_argument("workdirs", nargs="+", metavar="WORKDIR")
    report.add_argument("--out", help="default: WORKDIR/report, or ./report for several")

    predict = add("predict", "classify image files with a finished run")
    _model_flags(predict, "needed if the run has several")
    predict.add_argument("files", nargs="+", metavar="IMAGE", help="a file, or a folder of them")
    predict.add_argument("--seed", type=int, help="default: the lowest")
    predict.add_argument("--task", help="its name or number (default: an answer for each task)")
    predict.add_argument("--top", type=int, default=3, help="classes to list (default: 3)")
    predict.add_argument("--csv", action="store_true", help="print CSV, not a table")

    extend = add("extend", "teach a finished run a new task, from the new data alone")
    _model_flags(extend, "default: all but joint")
    extend.add_argument("data", metavar="DATA", help="an image folder, an archive or an .npz")
    extend.add_argument("--workdir", required=True, help="where the longer run goes")
    extend.add_argument("--name", help="the new task's name (default: that of DATA)")

    check = add("check", "run the contract suite on methods, such as your own")
    check.add_argument("methods", nargs="+", metavar="METHOD")
    check.add_argument("--plugin", help="the file that registers your own method")
    check.add_argument("--scenario", choices=("task", "domain", "class"), default="task")

    add("clear-cache", "delete the cached copies of your own images, also earlier releases'")
    return parser


def _overrides(arguments: Sequence[str]) -> dict[str, str]:
    """Reads `--config.key=value`, `--config.key value`, `--config.flag` and `--noconfig.flag`."""
    found, rest = {}, list(arguments)
    while rest:
        flag, equals, value = rest.pop(0).partition("=")
        prefix, _, key = flag.partition(".")
        if prefix == "--noconfig" and not equals:
            value = "false"
        elif prefix != "--config":
            raise UserError(f"unknown argument {flag}; settings are given as --config.KEY=VALUE")
        elif not equals:
            value = rest.pop(0) if rest and not rest[0].startswith("--") else "true"
        found[key] = value
    return found


def _keep_compiled_programs() -> None:
    """Turns on JAX's compilation cache, unless the user has set one up."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache.home() / "compiled"))
        jax.config.update("jax_compilation_cache_max_size", 2**30)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _check(outcome: Outcome) -> None:
    if outcome.errors:
        first = next(iter(outcome.errors.values()))
        raise UserError(f"cells that failed: {len(outcome.errors)}, the first with: {first}")
    if all(len(run["failed"]) == len(run["seeds"]) for run in outcome.results.values()):
        raise UserError("every cell diverged; try a lower train.learning_rate")


def _predict(finished: str, csv: bool, **options: Any) -> None:
    rows = [(*row[:3], tables.Number(row[3], 4)) for row in api.predict(finished, **options)]
    table = tables.Table("", "", "", ("File", "Task", "Class", "Probability"), rows)
    print(tables.to_csv(table).rstrip() if csv else tables.plain(table))


def _contract(methods: Sequence[str], settings: dict[str, str], scenario: str) -> None:
    failed = []
    for name in methods:
        # A key of no method here goes to each of them, to be refused.
        others = tuple(f"{other}." for other in methods if other != name)
        own = {key: text for key, text in settings.items() if not key.startswith(others)}
        verdicts = api.check(name, own, scenario=scenario)
        words = {True: "ok", False: "FAILED", None: "-"}
        rows = [(verdict.check, words[verdict.passed], verdict.detail) for verdict in verdicts]
        print(
            tables.plain(tables.Table("", "", "", (name, "Result", "Detail"), rows)),
            end="\n\n",
            flush=True,
        )
        failed += [f"{name}: {verdict.check}" for verdict in verdicts if verdict.passed is False]
    if failed:
        raise UserError(f"checks that failed: {'; '.join(failed)}")


def _run(arguments: Sequence[str] | None) -> None:
    namespace, rest = _parser().parse_known_args(arguments)
    options = vars(namespace)
    command = options.pop("command")
    if command not in ("report", "predict", "clear-cache"):
        options["settings"] = _overrides(rest)
    elif rest:
        raise UserError(f"unknown argument {rest[0]}")
    if plugin := options.pop("plugin", None):
        config.load_plugin(Path(plugin).expanduser())
    _keep_compiled_programs()
    if command == "predict":
        _predict(**options)
    elif command == "clear-cache":
        deleted = [f"Deleted {path}" for path in api.clear_cache()]
        print("\n".join(deleted) or "Nothing is cached.")
    elif command == "check":
        _contract(**options)
    elif command in ("sweep", "tune"):
        options["job"] = {key: _literal(text) for key, text in (options["job"] or {}).items()}
        _check(getattr(api, command)(**options))
    else:
        getattr(api, command)(**options)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command, and gives its exit status."""
    try:
        _run(arguments)
    except (UserError, OSError) as error:
        print("drsjax: error:", one_line(error), file=sys.stderr)
        return 1
    except MemoryError as error:
        print(f"drsjax: error: the host ran out of memory. {error}", file=sys.stderr)
        return 1
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        advice = "lower run.device_gb or run.seeds_at_once, and the same workdir resumes"
        print(f"drsjax: error: the device ran out of memory; {advice}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("drsjax: interrupted; the same command resumes", file=sys.stderr)
        return 130
    return 0
