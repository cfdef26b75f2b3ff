"""A model as it is used: trained on the past, then asked about each later answer in turn."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd

from fedtutor.reporting.summary import MidTerm, MidTermScores
from fedtutor.simulation.elo import elo_chances
from fedtutor_client.data.records import category_codes
from fedtutor_client.data.table import LOCAL_PREFIX, Attempts
from fedtutor_client.scoring.predictions import Predictions
from fedtutor_client.scoring.replaying import replay_estimator
from fedtutor_common.durations import DAY_SECONDS, WEEK_SECONDS
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.scoring.metrics import measure, tally

SPANS_SINCE_TRAINING = {
    "week 1": 1,
    "week 2": 2,
    "weeks 3 to 4": 4,
    "weeks 5 to 8": 8,
    "later weeks": np.inf,
}
"""Each span of time since training, and the week with which it ends."""

When = str | date


@dataclass(frozen=True)
class Cutoff:
    """The moment from which answers are predicted, in seconds since 1970."""

    time: float
    syncs: bool = True
    """Whether the sites sync from then on, at midnight UTC and after each `sync_seconds`."""
    sync_seconds: float = DAY_SECONDS

    @classmethod
    def at(cls, when: When, data: Mapping[str, Attempts], *, syncs: bool = True) -> "Cutoff":
        """`when` is a date, or a share of the answers in time order, such as "40%"."""
        untimed = [site for site, attempts in data.items() if "time" not in attempts.frame]
        if untimed:
            raise InputError(
                f"--after needs the time of each answer, and {untimed[0]} has none; if a column "
                "has it, add --column time=HEADER."
            )
        times = np.sort(pd.concat([each.frame["time"].dropna() for each in data.values()]))
        cut = cls(_moment(str(when).strip(), times), syncs)
        if not times[0] < cut.time <= times[-1]:
            raise InputError(
                f"--after {when} leaves no answers on one side; they run from {_day(times[0])} "
                f"to {_day(times[-1])}."
            )
        return cut

    def later(self, attempts: Attempts) -> Array:
        """[N] whether each answer is after the cutoff. One without a time follows the answer
        before it."""
        frame = attempts.frame
        return (
            (frame["time"] >= self.time)
            .groupby(category_codes(frame, "student"))
            .cummax()
            .to_numpy()
        )

    def past(self, data: Mapping[str, Attempts]) -> dict[str, Attempts]:
        """Each site's answers before the cutoff. A site that has none is left out."""
        earlier = {site: ~self.later(attempts) for site, attempts in data.items()}
        return {site: data[site].where(keep) for site, keep in earlier.items() if keep.any()}

    def report(self, data: Mapping[str, Attempts], scored: Mapping[str, Predictions]) -> MidTerm:
        """The `scored` answers beside Elo and the estimator alone, as a whole and in parts."""
        past, frames = self.past(data), list[pd.DataFrame]()
        asked = {site: set(attempts.ids("problem")) for site, attempts in past.items()}
        shared = {p for each in asked.values() for p in each if not p.startswith(LOCAL_PREFIX)}
        for site, made in scored.items():
            frame = data[site].frame.iloc[made.rows]
            students = past[site].ids("student") if site in past else []
            known = [*shared.union(asked.get(site, ())), np.nan]
            columns = {
                "model": made.chances,
                "elo": elo_chances(data[site])[made.rows],
                "alone": _alone(data[site], made.rows),
                "correct": made.labels,
                "student": len(frames) * 2**32 + category_codes(frame, "student").astype(np.int64),
                "new question": "problem" in frame and ~frame["problem"].isin(known).to_numpy(),
                "new student": ~frame["student"].isin(students).to_numpy(),
                "weeks": (frame["time"].to_numpy() - self.time) / WEEK_SECONDS,
            }
            frames.append(pd.DataFrame(columns))
        answers = pd.concat(frames)
        span = pd.cut(
            answers["weeks"],
            [0, *SPANS_SINCE_TRAINING.values()],
            right=False,
            labels=list(SPANS_SINCE_TRAINING),
        )
        chosen = {
            "known questions": ~answers["new question"],
            "new questions": answers["new question"],
            "known students": ~answers["new student"],
            "new students": answers["new student"],
        } | {name: span == name for name in SPANS_SINCE_TRAINING}
        parts = {name: _part(answers[keep]) for name, keep in chosen.items() if keep.any()}
        whole = _part(answers)
        return MidTerm(datetime.fromtimestamp(self.time, UTC), whole.elo, whole.alone, parts)


def _alone(attempts: Attempts, rows: Array) -> Array:
    wanted = np.isin(np.arange(len(attempts.frame)), rows)
    return replay_estimator(attempts, wanted).chances[np.flatnonzero(wanted).searchsorted(rows)]


def _part(answers: pd.DataFrame) -> MidTermScores:
    correct, student = answers["correct"].to_numpy(), answers["student"].to_numpy()
    tallies = (
        tally(answers[name].to_numpy(), correct, student) for name in ("model", "elo", "alone")
    )
    return MidTermScores(*map(measure, tallies))


def _moment(when: str, times: Array) -> float:
    try:
        if not when.endswith("%"):
            moment = datetime.fromisoformat(when)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if 0 < (share := float(when[:-1]) / 100) < 1:
            return float(times[int(share * len(times))])
    except ValueError:
        pass
    raise InputError(
        f"--after takes a date such as 2026-10-31, or a share such as 40%; '{when}' is neither."
    )


def _day(time: float) -> date:
    return datetime.fromtimestamp(time, UTC).date()
