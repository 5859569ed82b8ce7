"""The `drsjax` command."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

import jax

from drsjax import api, config, overview
from drsjax.errors import UserError

_COMMANDS: dict[str, tuple[Callable[..., object], str]] = {
    "run": (api.run, "train and evaluate methods on a benchmark"),
    "inspect": (api.inspect, "list the tasks and draw a contact sheet, without training"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(message)


def _parser() -> argparse.ArgumentParser:
    settings = (
        f"  --config.{section}.{key}={default}\n      {text}"
        for section, rows in config.reference().items()
        for key, default, text in rows
    )
    parser = _Parser(prog="drsjax", description="Continual learning by Douglas-Rachford splitting.")
    commands = parser.add_subparsers(dest="command", required=True)
    epilog = "\n".join(["settings and their defaults:", "  --config.seeds='(0,1,2)'", *settings])
    for name, (_, purpose) in _COMMANDS.items():
        command = commands.add_parser(
            name,
            help=purpose,
            description=purpose,
            allow_abbrev=False,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            epilog=epilog,
        )
        command.add_argument(
            "--config",
            required=True,
            metavar="FILE[:METHOD,...]",
            help=f"a file, or one of {', '.join(config.shipped())}. "
            f"Methods: {', '.join(config.METHODS)}",
        )
        command.add_argument("--workdir", help="where results go (default: runs/NAME-HASH)")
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
        home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
        jax.config.update("jax_compilation_cache_dir", str(home / "drsjax" / "compiled"))
        jax.config.update("jax_compilation_cache_max_size", 2**30)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def _run(arguments: Sequence[str] | None) -> None:
    options, rest = _parser().parse_known_args(arguments)
    _keep_compiled_programs()
    command, _ = _COMMANDS[options.command]
    command(options.config, _overrides(rest), workdir=options.workdir)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command, and gives its exit status."""
    try:
        _run(arguments)
    except (UserError, OSError) as error:
        print("drsjax: error:", overview.printable(" ".join(str(error).split())), file=sys.stderr)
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
