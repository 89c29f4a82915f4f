"""Fit the forecast's constants to the design cases, by maximum likelihood."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import optimize

from benchmarks.forecast import cases, records
from grpo_probe.probe.analysis.forecast import model
from grpo_probe.probe.analysis.forecast.figures import chance_of
from grpo_probe.probe.analysis.forecast.inputs import pilot_measurements
from grpo_probe.probe.analysis.forecast.model import Constants, Futures, ProbeSummary

# Where the search begins. A weak pull back to it keeps a constant that the cases say little about.
START = Constants(
    log_signal=-1.0,
    log_signal_std=1.0,
    dilution_by_calls=0.5,
    dilution_by_directions=0.25,
    pace_by_signal=0.5,
    log_pace_binary=-2.5,
    log_pace_shaped=-2.0,
    log_pace_std=0.7,
    log_steepness_std=0.3,
    log_reach_binary=1.2,
    log_tails_beyond=1.0,
    log_half_signal=-0.5,
    log_share_std=0.6,
    log_reach_std=0.6,
    drift=0.0,
    drift_std=0.1,
    log_late_std=0.1,
)
_POSITIVE = [name.endswith("_std") for name, _ in START]
_PULL_STD = np.array(
    [0.1 if name == "drift" else 0.3 if "_by_" in name else 1 for name, _ in START]
)
_SMOOTHING = 0.03  # of the gain; it widens each future, so that a few thousand make a density


def design_set(folder: Path) -> list[tuple[cases.Case, list[ProbeSummary], dict, dict]]:
    parts = [records.load(folder, each) for each in ("design-probes", "design-pilots", "trainings")]
    probes, pilots, trainings = parts
    return [
        (
            c,
            [ProbeSummary(**each) for each in probes[c.name]["looks"]],
            pilots[c.name],
            trainings[c.name],
        )
        for c in cases.DESIGN
    ]


def measurements(pilot: dict) -> list[model.PilotMeasurement]:
    return pilot_measurements(pilot["gain"], pilot["error"], pilot["means"], pilot["errors"])


def _density(futures: Futures, case: cases.Case, truth: dict) -> float:
    std = np.hypot(truth["error"], _SMOOTHING * max(abs(truth["gain"]), case.effect))
    misses = (truth["gain"] - futures.gains([case.steps])[0]) / std
    return float(futures.weights @ np.exp(-0.5 * misses**2)) + 1e-6


def _log_likelihood(constants: Constants, design: list) -> float:
    """Of each read and each outcome at every look, and of the pilot and the outcome after it."""
    total = 0.0
    for case, looks, pilot, truth in design:
        for summary in looks:
            futures = Futures(summary, constants, 1_000)
            total += np.log(_density(futures, case, truth)) / len(looks)
        total += np.log(model.signal_likelihood(looks[-1], constants).sum())
        total += np.log(futures.narrow(*measurements(pilot))) + np.log(
            _density(futures, case, truth)
        )
    return total


def fit(design: list) -> Constants:
    values = np.array([value for _, value in START])
    start = np.log(values, where=_POSITIVE, out=values.copy())

    def constants_at(offsets: np.ndarray) -> Constants:
        point = start + _PULL_STD * offsets
        found = np.where(_POSITIVE, np.exp(point), point)
        return Constants(**dict(zip(Constants.model_fields, found.tolist(), strict=True)))

    def loss(offsets: np.ndarray) -> float:
        return offsets @ offsets / 2 - _log_likelihood(constants_at(offsets), design)

    found = optimize.minimize(
        loss, 0 * start, method="L-BFGS-B", options={"eps": 1e-4, "ftol": 1e-5}
    )
    likeliest = Constants(**{name: round(value, 2) for name, value in constants_at(found.x)})
    # The likelihood forgives small misses, which an interval does not.
    wider = (likeliest.model_copy(update={"log_late_std": n / 20}) for n in range(21))
    return next(each for each in wider if _coverage_after_a_pilot(each, design) >= 0.8)


def _coverage_after_a_pilot(constants: Constants, design: list) -> float:
    holds = []
    for case, looks, pilot, truth in design:
        futures = Futures(looks[-1], constants, 20_000)
        futures.narrow(*measurements(pilot))
        low, high = chance_of(futures, case.steps, 1, None).ci80
        holds.append(low <= truth["gain"] <= high)
    return float(np.mean(holds))


class RoomAlone(NamedTuple):
    """The baseline for one kind of reward: the best use of the room alone, on the design cases."""

    share: float  # of the room that is gained, with the least mean error
    least_room: float  # in effects; calling the cases with more gainers is most often right


def room_alone(design: list, is_binary: bool) -> RoomAlone:
    rooms, gains = np.array(
        [
            (looks[-1].room / case.effect, truth["gain"] / case.effect)
            for case, looks, _, truth in design
            if (case.reward == "binary") == is_binary
        ]
    ).T
    tried = np.linspace(0, 5, 501)
    errors = abs(tried[:, None] * rooms - gains).mean(axis=1)
    hits = ((rooms >= tried[:, None]) == (gains >= 1)).mean(axis=1)
    return RoomAlone(float(tried[errors.argmin()]), float(tried[hits.argmax()]))
