"""What a run is: all that its results depend on. It alone says whether two runs are the same."""

import functools
import hashlib
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass

from drsjax.errors import UserError
from drsjax.settings import (
    DataSettings,
    ModelSettings,
    ReadoutSettings,
    TrainSettings,
    flatten,
    varying,
)
from drsjax.store.migrations import Json

# A finished run needs no meta-training data, and an old one may have stored no hash or names.
_MAY_BE_UNKNOWN = "data.names", ".meta_sha256"
_SHARED = "data", "model", "train", "readout"
_PROTOCOL = "data.", "model.encoder", "train."
_NOT_PROTOCOL = "data.names", "data.revision", "train.learning_rate"


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def is_location(key: str) -> bool:
    """Whether a dotted key says only where and how data is kept. Data is known by its content."""
    return key in ("data.path", "data.layout") or key.endswith(".meta_path")


@dataclass(frozen=True)
class RunSpec:
    """One method on some seeds, with nothing left "auto". run.json holds it.

    Attributes:
        settings: The method's own, by name.
        dataset: The data's sizes, names and hashes: `data` in docs/outputs.md.
    """

    method: str
    settings: Json
    seeds: tuple[int, ...]
    data: DataSettings
    model: ModelSettings
    train: TrainSettings
    readout: ReadoutSettings
    dataset: Json

    def config(self) -> Json:
        shared = {name: dict(vars(getattr(self, name))) for name in _SHARED}
        return {"seeds": list(self.seeds), **shared, self.method: self.settings}

    def to_json(self) -> Json:
        return {"method": self.method, "config": self.config(), "data": self.dataset}

    @classmethod
    def from_json(cls, content: Json) -> RunSpec:
        """The spec in a run.json or a results.json."""
        method, config = content["method"], content["config"]
        try:
            data, model = DataSettings(**config["data"]), ModelSettings(**config["model"])
            train, seeds = TrainSettings(**config["train"]), tuple(config["seeds"])
            readout = ReadoutSettings(**config["readout"])
            return cls(method, config[method], seeds, data, model, train, readout, content["data"])
        except (KeyError, TypeError) as error:
            raise UserError(f"the run's settings are damaged, or unknown here ({error})") from error

    def moved(self, paths: Json) -> RunSpec:
        """The same run, with those of the dotted keys in `paths` that say where its data is."""
        config = self.config()
        for key in filter(is_location, paths.keys() & flatten(config)):
            section, name = key.split(".")
            config[section] = config[section] | {name: paths[key]}
        return RunSpec.from_json(self.to_json() | {"config": config})

    @functools.cached_property
    def identity(self) -> Json:
        """By dotted key, all that makes it another run, apart from its seeds."""
        dataset, config = self.dataset, flatten(self.config())
        names = [dataset["class_names"], dataset["task_names"]]
        return {
            "data.sha256": dataset["sha256"],
            **{key: v for key, v in config.items() if key != "seeds" and not is_location(key)},
            "data.names": dataset["class_names"] and digest(names),
            f"{self.method}.meta_sha256": dataset["meta_sha256"] and dataset["meta_sha256"][:8],
            f"{self.method}.earlier_settings": digest(dataset["earlier_settings"]),
        }

    def key(self) -> str:
        """The same for any two specs without `differences`."""
        known = {k: v for k, v in self.identity.items() if not k.endswith(_MAY_BE_UNKNOWN)}
        return json.dumps(known, sort_keys=True)

    def protocol(self) -> Json:
        """The part of the identity that runs must share to be compared: data, network, budget."""
        identity = self.identity.items()
        return {k: v for k, v in identity if k.startswith(_PROTOCOL) and k not in _NOT_PROTOCOL}

    def differences(self, new: RunSpec, seeds: bool = False) -> list[str]:
        """In words, how `new` is another run. Two methods are compared in what they share."""
        there, here = self.identity, new.identity
        keys = there.keys() | here.keys() if self.method == new.method else there.keys() & here
        differing = [key for key in sorted(keys) if there.get(key) != here.get(key)]
        differing = [
            key
            for key in differing
            if not key.endswith(_MAY_BE_UNKNOWN) or None not in (there[key], here[key])
        ]
        if "data.sha256" in differing and "data.names" in differing:
            differing.remove("data.names")
        texts = [self._difference(key, new) for key in differing]
        if seeds and self.seeds != new.seeds:
            texts.append(f"seeds is {list(self.seeds)} there and {list(new.seeds)} here")
        return texts

    def _difference(self, key: str, new: RunSpec) -> str:
        if key == "data.sha256":
            form = "{num_classes} classes, {num_train} training examples, SHA-256 {sha256:.8}"
            there, here = form.format(**self.dataset), form.format(**new.dataset)
            return f"the data differs ({there} there; {here} here)"
        if key == "data.names":
            for kind in ("class", "task"):
                names = self.dataset[f"{kind}_names"], new.dataset[f"{kind}_names"]
                for there, here in itertools.zip_longest(*names):
                    if there != here:
                        return f"a {kind}'s name is {there} there and {here} here"
        there, here = (spec.identity.get(key, "unset") for spec in (self, new))
        return f"{key} is {there} there and {here} here"


def distinctions(specs: Sequence[RunSpec]) -> list[Json]:
    """For each, the part of its identity that tells it from the others, apart from the method."""
    identities = [spec.identity | {"data.sha256": spec.dataset["sha256"][:8]} for spec in specs]
    shared = [key for key in varying(identities) if all(key in each for each in identities)]
    by_method: dict[str, list[Json]] = {}
    for spec, identity in zip(specs, identities, strict=True):
        by_method.setdefault(spec.method, []).append(identity)
    keys = {method: [*varying(siblings), *shared] for method, siblings in by_method.items()}
    return [
        {key: identity.get(key) for key in keys[spec.method]}
        for spec, identity in zip(specs, identities, strict=True)
    ]
