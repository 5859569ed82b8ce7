"""The read-outs' state: it takes in examples, follows the features, and chooses its settings.

Each Gaussian is a component. It stands for one output, and an output may have several, as when a
class recurs in another domain. Features come by view: with rotations an image has four, and each
component has a mean for each.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import softmax

from drsjax.readouts import scorers, statistics
from drsjax.readouts.scorers import Scorer
from drsjax.readouts.statistics import Rows, Statistics
from drsjax.settings import AUTO, ReadoutSettings

Views = Float[np.ndarray, "examples views width"]
Ids = Int[np.ndarray, " count"]

# Stored states depend on these. Without evidence, the first of each wins.
_SHRINKAGES = {"gaussian": (0.3, 0.1, 1.0, 0.03, 3.0), "ridge": (0.1, 0.01, 1.0)}
_CLASS_SHARES = 0.0, 0.6
_TEMPERATURES = np.geomspace(1e-2, 1e3, 51)
_SCORERS: dict[str, Callable[..., Scorer]] = {
    "mean": scorers.nearest_mean,
    "gaussian": scorers.gaussian,
    "ridge": scorers.ridge,
}

_LEAST_PROBABILITY = 1e-4  # so that no wrong label decides the temperature
_QUANTILES = 0.5, 0.95  # of the known classes' examples; they have a novelty of 0 and of 1
_EARLIER_WEIGHT = 100  # In those, all earlier held-out examples count as at most this many.
_DISTANCE_SLACK = 2.0


class Trials(NamedTuple):
    """What held-out examples have said of each candidate setting, over all tasks so far.

    Attributes:
        losses: Their negative log-likelihood, at each temperature.
        quantiles: Those of each of their two `Fitted.doubts`.
        num_examples: How many they were.
    """

    losses: Float[np.ndarray, "candidates temperatures"]
    quantiles: Float[np.ndarray, "candidates quantiles doubts"]
    num_examples: Float[np.ndarray, ""]


class Readouts(NamedTuple):
    """The statistics of the "plain" and any "random" features, and the trials by read-out."""

    statistics: dict[str, Statistics]
    trials: dict[str, Trials]


def _candidates(settings: ReadoutSettings, kind: str) -> list[tuple[float, ...]]:
    if kind == "mean":
        return [()]
    shrinkages = _SHRINKAGES[kind] if str(settings.shrinkage) == AUTO else [settings.shrinkage]
    if kind == "ridge":
        return [(shrinkage,) for shrinkage in shrinkages]
    shares = _CLASS_SHARES if str(settings.class_share) == AUTO else [settings.class_share]
    return [(shrinkage, share) for share in shares for shrinkage in shrinkages]


def empty(settings: ReadoutSettings, num_components: int, num_views: int, width: int) -> Readouts:
    size = num_components * num_views
    spaces = {"plain": statistics.empty(size, width, by_class=settings.class_share != 0)}
    if settings.random_features:
        spaces["random"] = statistics.empty(size, settings.random_features, by_class=False)
    trials = {}
    for kind in list(_SCORERS)[: 1 + len(spaces)]:
        count = len(_candidates(settings, kind))
        losses, quantiles = np.zeros((count, len(_TEMPERATURES))), np.zeros((count, 2, 2))
        trials[kind] = Trials(losses, quantiles, np.zeros(()))
    return Readouts(spaces, trials)


def _rows(state: Readouts, space: str, views: Views) -> Rows:
    rows = views.reshape(-1, views.shape[-1])
    if space == "plain":
        return rows
    return scorers.random_features(rows, len(state.statistics[space].scatter))


def added(state: Readouts, views: Views, components: Ids) -> Readouts:
    num_views = views.shape[1]
    labels = (num_views * components[:, None] + np.arange(num_views)).ravel()
    spaces = {
        space: statistics.added(old, _rows(state, space, views), labels)
        for space, old in state.statistics.items()
    }
    return state._replace(statistics=spaces)


def carried(state: Readouts, settings: ReadoutSettings, before: Views, after: Views) -> Readouts:
    """After a change of the network, given the same examples' features on either side of it."""
    spaces = {
        space: statistics.carried(
            old, _rows(state, space, before), _rows(state, space, after), settings.drift_ridge
        )
        for space, old in state.statistics.items()
    }
    return state._replace(statistics=spaces)


class Fitted:
    """One read-out at one setting. `outputs` gives each component's output."""

    def __init__(self, state: Readouts, kind: str, setting: tuple[float, ...], outputs: Ids):
        self._state, self._space = state, "random" if kind == "ridge" else "plain"
        self._scorer = _SCORERS[kind](state.statistics[self._space], *setting)
        counts = state.statistics[self._space].counts.reshape(len(outputs), -1)[:, 0]
        self._num_outputs, self._known = outputs.max() + 1, np.flatnonzero(counts)
        self.outputs = outputs[self._known]
        # Outputs are equally likely, and share that out among their components by their counts.
        totals = np.bincount(self.outputs, counts[self._known])
        self.log_priors = np.log(counts[self._known] / totals[self.outputs])
        self.temperature, self.quantiles = 1.0, np.zeros((2, 2))

    def scores(self, views: Views) -> Float[np.ndarray, "examples components"]:
        """For the components that have examples: the mean of each view's score for that view."""
        count, num_views, _ = views.shape
        scores = self._scorer.by_class(_rows(self._state, self._space, views))
        paired = scores.reshape(count, num_views, -1, num_views).diagonal(axis1=1, axis2=3)
        return paired.mean(axis=-1)[:, self._known]

    def doubts(self, views: Views, scores: np.ndarray) -> Float[np.ndarray, "examples 2"]:
        """Minus the nearest component's lead over the mean one, and the distance to it."""
        common = self._scorer.common(_rows(self._state, self._space, views))
        nearest = scores.max(axis=1)
        distance = -nearest - common.reshape(len(views), -1).mean(axis=1)
        return np.stack([scores.mean(axis=1) - nearest, distance], axis=1)

    def novelty(self, views: Views, scores: np.ndarray) -> Float[np.ndarray, " examples"]:
        """The larger doubt, on the held-out examples' scale. Above 1 an example is of no class.

        The lead finds new classes of like images, and bears a drift of the features. The distance
        does neither, so it counts only far out, unless there is one component and so no lead.
        """
        median, high = self.quantiles
        spread = np.where(high > median, high - median, np.inf)
        no_lead, distance = ((self.doubts(views, scores) - median[None]) / spread[None]).T
        if len(self.outputs) == 1:
            return distance
        return np.maximum(no_lead, distance - _DISTANCE_SLACK)

    def logits(self, scores: np.ndarray) -> Float[np.ndarray, "examples outputs"]:
        """They are -inf for an output that has no examples."""
        logits = np.full((self._num_outputs, len(scores)), -np.inf)
        np.logaddexp.at(logits, self.outputs, (scores / self.temperature + self.log_priors).T)
        return logits.T

    def losses(self, scores: np.ndarray, right: Ids) -> Float[np.ndarray, " temperatures"]:
        """The negative log-likelihood of the `right` outputs."""
        is_right, losses = self.outputs == right[:, None], []
        for temperature in _TEMPERATURES:
            shares = softmax(scores / temperature + self.log_priors, axis=1)
            losses.append(-np.log(shares.sum(axis=1, where=is_right) + _LEAST_PROBABILITY).sum())
        return np.array(losses)


def tried(
    state: Readouts, settings: ReadoutSettings, outputs: Ids, held_out: Views, components: Ids
) -> Readouts:
    """With what examples that are not in its statistics say of every candidate."""
    trials = {}
    for kind, old in state.trials.items():
        losses, quantiles = np.full_like(old.losses, np.inf), np.zeros_like(old.quantiles)
        for place, setting in enumerate(_candidates(settings, kind)):
            is_by_class = setting[1:] > (0,) and str(settings.class_share) == AUTO
            if is_by_class and state.statistics["plain"].by_class is None:
                continue
            fitted = Fitted(state, kind, setting, outputs)
            scores = fitted.scores(held_out)
            losses[place] = fitted.losses(scores, outputs[components])
            quantiles[place] = np.quantile(fitted.doubts(held_out, scores), _QUANTILES, axis=0)
        share = len(held_out) / (len(held_out) + min(float(old.num_examples), _EARLIER_WEIGHT))
        quantiles = old.quantiles + share * (quantiles - old.quantiles)
        trials[kind] = Trials(old.losses + losses, quantiles, old.num_examples + len(held_out))
    return state._replace(trials=trials)


def best(state: Readouts, settings: ReadoutSettings, kind: str, outputs: Ids) -> Fitted:
    """A read-out at the setting and the temperature that its held-out examples found likeliest."""
    trials = state.trials[kind]
    prior = 0.1 * (np.arange(len(trials.losses))[:, None] + np.log(_TEMPERATURES) ** 2)
    place, column = np.unravel_index((trials.losses + prior).argmin(), prior.shape)
    fitted = Fitted(state, kind, _candidates(settings, kind)[place], outputs)
    fitted.temperature = float(_TEMPERATURES[column])
    fitted.quantiles = trials.quantiles[place]
    return fitted
