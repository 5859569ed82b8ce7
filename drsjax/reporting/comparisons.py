"""Sorts variants into comparisons. Those in one have the same data and protocol."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from drsjax.reporting import estimates
from drsjax.settings import assignments
from drsjax.store import metrics, results
from drsjax.store.results import Results
from drsjax.store.variants import Variant, settings_of

_PROTOCOL = (
    "data.",
    "model.encoder",
    "train.epochs",
    "train.batch_size",
    "train.crop",
    "train.flip",
    "train.min_steps",
)


class Comparison(NamedTuple):
    """`variants` go by label. `best` has, for each method, the label with the best validation."""

    protocol: dict[str, Any]
    variants: dict[str, Variant]
    best: list[str]

    def runs(self, labels: Iterable[str] | None = None) -> dict[str, Results]:
        chosen = self.variants if labels is None else labels
        return {label: self.variants[label].results for label in chosen}


def varying(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """The keys whose values are not the same in all."""
    keys = dict.fromkeys(key for own in settings for key in own)
    return [key for key in keys if len({repr(own.get(key)) for own in settings}) > 1]


def _protocol(variant: Variant) -> dict[str, Any]:
    settings = settings_of(variant.results)
    found = {key: value for key, value in settings.items() if key.startswith(_PROTOCOL)}
    del found["data.revision"]  # It changes little for most data, so a note is enough.
    return {"data.sha256": variant.results["data"]["sha256"], **found}


def _labelled(variants: Sequence[Variant]) -> dict[str, Variant]:
    """Each by its method, and the settings that tell it from the others."""
    settings = [settings_of(variant.results) for variant in variants]
    shared = [key for key in varying(settings) if key.startswith(("model.", "train."))]
    found = []
    for variant, own in zip(variants, settings, strict=True):
        siblings = [
            s for v, s in zip(variants, settings, strict=True) if v.method == variant.method
        ]
        differing = {key: own[key] for key in (*varying(siblings), *shared) if key in own}
        label = " ".join([variant.method, *assignments(variant.method, differing)])
        order = [(k, isinstance(v, str), v) for k, v in differing.items()]
        found.append(((variant.method, order), label, variant))
    return {label: variant for _, label, variant in sorted(found, key=lambda item: item[0])}


def _merit(run: Results) -> tuple[bool, float]:
    mean = estimates.of(run["validation"]["acc"]).mean
    return not run["failed"], -1.0 if np.isnan(mean) else mean


def _best(runs: Mapping[str, Results]) -> list[str]:
    found: dict[str, str] = {}
    for label in sorted(runs, key=lambda label: _merit(runs[label]), reverse=True):
        found.setdefault(runs[label]["method"], label)
    return list(found.values())


def build(variants: Sequence[Variant]) -> list[Comparison]:
    groups: dict[str, list[Variant]] = {}
    for variant in variants:
        groups.setdefault(json.dumps(_protocol(variant), sort_keys=True), []).append(variant)
    found = []
    for group in groups.values():
        labelled = _labelled(group)
        best = _best({label: variant.results for label, variant in labelled.items()})
        found.append(Comparison(_protocol(group[0]), labelled, best))
    return found


def on_shared_seeds(first: Results, second: Results, key: str) -> tuple[np.ndarray, np.ndarray]:
    """Each one's `key` on the seeds that both finished."""
    seeds = [np.array(run["seeds"])[results.sound(run)] for run in (first, second)]
    shared = np.intersect1d(*seeds)
    a, b = (results.array(run[key])[np.isin(run["seeds"], shared)] for run in (first, second))
    return a, b


def forward_transfer(comparison: Comparison, run: Results) -> np.ndarray:
    """By seed, against the best `single` with the same model. It is empty without one."""
    singles = [
        other
        for other in comparison.runs().values()
        if other["method"] == "single" and other["config"]["model"] == run["config"]["model"]
    ]
    if not singles:
        return np.zeros(0)
    return metrics.fwt(*on_shared_seeds(run, max(singles, key=_merit), "accuracy"))
