"""What a student's earlier answers say about the next, overall and within the question's groups."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fedtutor_client.data.records import Records
from fedtutor_client.models.legacy_tutor.groups import Grouping, keys_of
from fedtutor_client.models.legacy_tutor.traces import Traces
from fedtutor_common.protocol.arrays import Array, Arrays
from fedtutor_common.protocol.catalogue import UNSEEN

DAY_SECONDS = 86_400
BREAK_DAYS = 1 / 24
"""A shorter wait for the coming answer is time on task, which nobody knows in advance."""
PRIOR_WEIGHT = 1.5


@dataclass(frozen=True)
class Memory:
    """What is kept of the answers in one group, besides how many were right and wrong."""

    last: tuple[str, ...]
    """Facts about the latest answer."""
    means: tuple[tuple[str, str, float], ...] = ()
    """(fact, the answers to take it from, decay with each further answer)."""
    streaks: bool = False
    abilities: tuple[tuple[str, float, float], ...] = ()
    """(name, decay, the weight of the prior). An ability is the shift in log-odds that best
    explains the answers."""

    @property
    def width(self) -> int:
        return 2 + len(self.last) + 2 * (len(self.means) + len(self.abilities) + self.streaks)

    def updates(self, facts: Arrays) -> Iterator[tuple[Array | float, Array]]:
        """Each column's `keep` and `add`."""
        right, wrong = facts["right"], 1 - facts["right"]
        yield from [(1, right), (1, wrong)]
        for fact in self.last:
            yield 0, facts[fact]
        for fact, among, decay in self.means:
            yield from [(decay, facts[fact] * facts[among]), (decay, facts[among])]
        for _, decay, _ in self.abilities:
            yield from [(decay, facts["residual"]), (decay, facts["information"])]
        if self.streaks:
            yield from [(right, right), (wrong, wrong)]

    def read(self, summary: Array) -> Arrays:
        columns = iter(np.ascontiguousarray(summary.T))
        read = {"right": next(columns), "wrong": next(columns)}
        read |= {f"last {fact}": next(columns) for fact in self.last}
        for fact, among, decay in self.means:
            read[f"{fact} of {among} {decay}"] = next(columns) / (next(columns) + PRIOR_WEIGHT)
        for name, _, prior in self.abilities:
            read[name] = next(columns) / (next(columns) + prior)
        return read | dict(zip(("streak right", "streak wrong"), columns, strict=False))


MEMORIES = {
    "problem": Memory(
        last=(
            *("outcome", "number", "result", "score", "compiled", "progress", "pace"),
            *("size", "edit", "fit", "misfit", "unproven", "common"),
        ),
        means=(("score", "all", 0.7),),
    ),
    "neighbours": Memory(("number",), (("surprise", "all", 0.9),)),
    "far neighbours": Memory(("number",), (("surprise", "all", 0.9),)),
    "skill": Memory(
        last=("outcome", "surprise", "day", "number"),
        means=(
            *(("surprise", "all", decay) for decay in (1, 0.8, 0.5)),
            ("outcome", "all", 0.4),
            ("ease", "all", 0.7),
        ),
        streaks=True,
        abilities=(("ability", 0.95, 2.4),),
    ),
    "student": Memory(
        last=(
            "outcome",
            "surprise",
            "ease",
            "day",
            "problem",
            "switch",
            "score",
            "compiled",
            "pace",
        ),
        means=(
            *(("surprise", "all", decay) for decay in (1, 0.95, 0.8, 0.5)),
            *(("surprise", among, 0.97) for among in ("new skills", "after wrong")),
            *(("surprise", among, 0.98) for among in ("first tries", "retries")),
            *((fact, "all", 0.8) for fact in ("outcome", "ease", "switch")),
            *(
                (fact, "all", 0.95)
                for fact in ("slope", "score", "compiled", "pace", "fit", "edit")
            ),
            ("common", "right", 0.95),
        ),
        streaks=True,
        abilities=(
            ("ability", 0.98, 0.3),
            ("recent ability", 0.55, 1.0),
            ("lasting ability", 0.995, 6.0),
        ),
    ),
}


def results(records: Records) -> Array:
    """[N] a number for each score and compile result, or zero where there is neither."""
    score = np.nan_to_num(np.rint(100 * records.score) + 1)
    result: Array = score + 128 * np.nan_to_num(records.compiled + 1)
    return result


class History:
    """The memories of some students. Each has a number of the caller's choice."""

    def __init__(self) -> None:
        self._traces = {name: Traces(memory.width) for name, memory in MEMORIES.items()}
        self._previous = Traces(7, np.float64)

    def advance(
        self,
        records: Records,
        student: Array,
        groups: dict[str, Grouping],
        facts: Arrays,
    ) -> dict[str, Arrays]:
        """Take in the students' next answers. Returns the memories that each answer met.

        `facts` are about each answer's program, and a typical student's prospects: the log-odds
        that are "expected" from the counts, and the "typical" chance of the plain estimate.
        """
        met: dict[str, Arrays] = {}
        facts = _with_simple_facts(facts, self._previous, records, student)
        ease, typical = facts["expected"], facts["typical"]
        surprise = 3 * (facts["right"] - 1 / (1 + np.exp(-ease)))
        facts |= {"ease": ease - 0.5, "surprise": surprise, "slope": surprise * (ease - 0.5)}
        facts |= {"residual": facts["right"] - typical, "information": typical * (1 - typical)}
        for name, memory in MEMORIES.items():
            keep, add = np.empty((2, memory.width, len(records)), np.float32)
            for column, update in enumerate(memory.updates(facts)):
                keep[column], add[column] = update
            grouping = groups.get(name) or _whole(len(records))
            rows, keys = grouping.question, grouping.keys(student)
            before = self._traces[name].update(keys, keep.T[rows], add.T[rows])
            met[name] = memory.read(grouping.mean(before))
            # The broader memories draw on what the narrower ones have just told.
            if name == "problem":
                again = tried(met[name])
                facts |= {"first tries": ~again, "retries": again & (met[name]["right"] == 0)}
            elif name == "skill":
                facts["new skills"] = ~tried(met[name])
                facts["switch"] = 2 * (met[name]["last number"] < facts["number"] - 1)
        return met

    def recall(self, student: Array, groups: dict[str, Grouping]) -> dict[str, Arrays]:
        """The memories that each question would meet as its student's next."""
        groups = groups | {"student": _whole(len(student))}
        return {
            name: memory.read(groups[name].mean(self._traces[name].at(groups[name].keys(student))))
            for name, memory in MEMORIES.items()
        }

    def forget(self, student: int) -> None:
        for traces in *self._traces.values(), self._previous:
            traces.clear(*keys_of(student))


def tried(memory: Arrays) -> Array:
    before: Array = memory["right"] + memory["wrong"] > 0
    return before


def describe(met: dict[str, Arrays], problem: Array, time: Array) -> Arrays:
    """Those named after a problem or its neighbours are zero for an unknown problem."""
    features = {}
    today, answers = _day(time), met["student"]["right"] + met["student"]["wrong"]
    for name, memory in met.items():
        for kind, value in memory.items():
            match kind:
                case "right" | "wrong":
                    features[f"{name} {kind}"] = np.log1p(value) / 2
                case "streak right" | "streak wrong":
                    features[f"{name} {kind}"] = np.log1p(value)
                case "last number":
                    features[f"{name} recency"] = 2 * tried(memory) / np.sqrt(1 + answers - value)
                case "last day":
                    away = np.maximum(today - value - BREAK_DAYS, 0) * (value > 0)
                    features[f"{name} break"] = np.log1p(away / BREAK_DAYS) / 3
                case "last problem":
                    step, both = problem - value, (problem != UNSEEN) & (value != UNSEEN)
                    features["problem distance"] = both * (np.log1p(np.abs(step)) / 3 - 1.5)
                    features["problem follows"] = both * (step > 0) * 2 / np.maximum(step, 1)
                case "last result":
                    pass
                case _:
                    features[f"{name} {kind}"] = value
    return features


def _with_simple_facts(code: Arrays, previous: Traces, records: Records, student: Array) -> Arrays:
    """What needs no more than the answer and the one before it. Zero stands for unknown."""
    right, problem = records.correct.astype(np.float32), records.questions.problem
    time, score, ones = (
        np.nan_to_num(records.time),
        np.nan_to_num(records.score),
        np.ones_like(right),
    )
    add = np.column_stack([ones, 1 - right, problem, time, score, code["size"], code["signature"]])
    keep = np.broadcast_to(np.arange(add.shape[1]) == 0, add.shape).astype(np.float64)
    before = previous.update(_whole(len(records)).keys(student), keep, add)
    number, was_wrong, last_problem, last_time, last_score, last_size, last_signature = before.T
    again = (problem == last_problem) & (problem != UNSEEN)
    growth = np.sqrt(8 * np.abs(code["size"] - last_size))
    edit = np.where(code["signature"] == last_signature, -1.5, growth - 0.5)
    seconds = np.maximum(time - last_time, 0)
    return code | {
        "all": ones,
        "right": right,
        "after wrong": was_wrong,
        "outcome": 2 * right - 1,
        "number": number + 1,
        "problem": problem,
        "day": _day(records.time),
        "pace": (time * last_time != 0) * (np.log1p(seconds).clip(max=9) / 2 - 2),
        "result": results(records),
        "score": np.nan_to_num(2 * records.score - 1),
        "compiled": np.nan_to_num(2 * records.compiled - 1),
        "progress": again * 2 * (score - last_score),
        "edit": again * (code["signature"] > 0) * edit,
    }


def _whole(count: int) -> Grouping:
    return Grouping.one_each(np.ones(count, np.int64))


def _day(time: Array) -> Array:
    days: Array = np.nan_to_num(time / DAY_SECONDS).astype(np.float32)
    return days
