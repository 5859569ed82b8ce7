"""Runs benchmarks on the device that is present, and prints medians, ranges and ratios."""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any

from tabulate import tabulate

from benchmarks.suite import BENCHMARKS, STEPS, Options

FORMAT = 1
PEERS = "torch", "avalanche-lib"


def _devices() -> dict[str, Any]:
    import jax

    devices = jax.local_devices()
    return {"backend": devices[0].platform, "devices": f"{len(devices)} x {devices[0].device_kind}"}


def _environment() -> dict[str, Any]:
    """Asks about the devices in a child, so that this process holds none."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        devices = pool.submit(_devices).result()
    names = "jax", "flax", "optax", *PEERS
    versions = {name: p.version for name in names for p in metadata.distributions(name=name)}
    return {**devices, "cores": os.cpu_count(), **versions}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog="\n".join(f"{name:10} {run.__doc__}" for name, run in BENCHMARKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", help="the benchmarks to run (default: all)")
    parser.add_argument("--encoders", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--rounds", type=int, default=0, help="samples of each contestant")
    parser.add_argument("--data", type=Path, help="CIFAR-100 as an .npz (default: made-up images)")
    parser.add_argument("--out", type=Path, help="a folder for each benchmark's samples, as JSON")
    return parser


def main() -> None:
    parser = _parser()
    flags = parser.parse_args()
    if unknown := set(flags.names) - set(BENCHMARKS):
        parser.error(f"no benchmark {', '.join(unknown)}; choose from {', '.join(BENCHMARKS)}")
    if flags.rounds < 0 or (flags.data and not flags.data.is_file()):
        parser.error("--rounds must be 0 or more, and --data a file")
    if flags.out:
        flags.out.mkdir(parents=True, exist_ok=True)
    environment = _environment()
    print(", ".join(f"{key} {value}" for key, value in environment.items()))
    peers = [name for name in PEERS if name in environment]
    if len(peers) < len(PEERS):
        print("To race all the peers: pip install '.[benchmark]'")
    for name in flags.names or BENCHMARKS:
        with tempfile.TemporaryDirectory() as scratch:
            on_cpu = environment["backend"] == "cpu"
            options = Options(
                flags.encoders, flags.rounds, flags.data, Path(scratch), peers, on_cpu
            )
            rows, records = BENCHMARKS[name](options)
        table = tabulate(rows, "keys", "github", disable_numparse=True)
        print(f"\n{name}: {BENCHMARKS[name].__doc__}\n\n{table}", flush=True)
        if flags.out:
            stored = {"format": FORMAT, "arguments": sys.argv[1:], "environment": environment}
            text = json.dumps(stored | {"table": rows, "samples": records})
            (flags.out / f"{name}.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
