"""What a student's earlier answers say about the next, overall and within the question's groups."""

import zlib
from collections.abc import Sequence

import numpy as np

from fedtutor_client.models.tutor.groups import Grouping
from fedtutor_client.models.tutor.traces import Traces
from fedtutor_client.records import NONE, Records
from fedtutor_common.arrays import Array, Arrays

History = dict[str, Traces]

DECAYS = {
    "student": (1.0, 0.95, 0.8, 0.5),
    "skill": (1.0, 0.8, 0.5),
    "chapter": (0.9,),
    "page": (0.9,),
    "problem": (1.0,),
}
WORK = ("score", "compiled", "progress", "size", "edit", "pace")
LAST = {
    "student": ("outcome", "surprise", "day", *WORK),
    "skill": ("outcome", "surprise", "day", "number"),
    "chapter": ("number",),
    "page": ("number",),
    "problem": ("outcome", "number", *WORK),
}
"""What is remembered of the last answer."""
STREAKS = ("student", "skill")
LINE_BUCKETS = 32
DAY_SECONDS = 86_400
BREAK_DAYS = 1 / 24
"""A shorter wait for the coming answer is time on task, which nobody knows in advance."""


def blank() -> History:
    widths = {
        name: 2 + 2 * len(decays) + len(LAST[name]) + 2 * (name in STREAKS)
        for name, decays in DECAYS.items()
    }
    history = {name: Traces.empty(width) for name, width in widths.items()}
    return history | {"previous": Traces.empty(4 + LINE_BUCKETS, np.float64)}


def advance(
    history: History, records: Records, groups: dict[str, Grouping], ease: Array
) -> tuple[Arrays, History]:
    """The summaries that each answer met, and the history after the last."""
    right = records.correct.astype(np.float32)
    chance = 1 / (1 + np.exp(-ease))
    facts, previous = _facts(history["previous"], records)
    facts |= {"outcome": 2 * right - 1, "surprise": right - chance}
    spread = chance * (1 - chance)
    met, after = {}, {"previous": previous}
    for name, decays in DECAYS.items():
        updates = [(1.0, 1.0), (1.0, right)]
        updates += [(decay, part) for decay in decays for part in (facts["surprise"], spread)]
        updates += [(0.0, facts[fact]) for fact in LAST[name]]
        updates += [(right, right), (1 - right, 1 - right)] * (name in STREAKS)
        keep, add = np.empty((2, len(updates), len(records)), np.float32)
        for column, update in enumerate(updates):
            keep[column], add[column] = update
        if name == "student":
            met[name], after[name] = history[name].after(records.student, keep.T, add.T)
        else:
            rows, keys = groups[name].question, groups[name].keys(records.student)
            before, after[name] = history[name].after(keys, keep.T[rows], add.T[rows])
            met[name] = groups[name].mean(before)
    return met, after


def recall(history: History, groups: dict[str, Grouping], count: int) -> Arrays:
    """The summaries that each of `count` questions would meet as the one student's next."""
    met = {name: each.mean(history[name].at(each.group)) for name, each in groups.items()}
    return met | {"student": history["student"].at(np.zeros(count, np.int64))}


def describe(met: Arrays, time: Array) -> dict[str, Array]:
    features = {}
    today, number = _day(time), met["student"][:, 0]
    for name, decays in DECAYS.items():
        columns = iter(np.ascontiguousarray(met[name].T))
        answers, right = next(columns), next(columns)
        features[f"{name} right"] = np.log1p(right) / 2
        features[f"{name} wrong"] = np.log1p(answers - right) / 2
        for decay in decays:
            features[f"{name} ability {decay}"] = next(columns) / (next(columns) + 0.6)
        for fact in LAST[name]:
            value = next(columns)
            if fact == "number":
                value = (answers > 0) / np.sqrt(1 + number - value)
            elif fact == "day":
                away = np.maximum(today - value - BREAK_DAYS, 0) * (value > 0)
                value = np.log1p(away / BREAK_DAYS) / 4
            features[f"{name} last {fact}"] = value
        for streak, length in zip(("right", "wrong"), columns, strict=False):
            features[f"{name} streak {streak}"] = np.log1p(length)
    return features


def _facts(previous: Traces, records: Records) -> tuple[Arrays, Traces]:
    """What each answer adds beyond its outcome. Zero stands for unknown."""
    problem, lines = records.questions.problem, _lines(records.programs, records.program)
    time, score = np.nan_to_num(records.time), np.nan_to_num(records.score)
    add = np.column_stack([np.ones(len(records)), problem, time, score, lines])
    keep = np.zeros((1, add.shape[1]))
    keep[0, 0] = 1
    before, previous = previous.after(records.student, np.broadcast_to(keep, add.shape), add)
    again = (before[:, 0] > 0) & (before[:, 1] == problem)
    timed = (time != 0) & (before[:, 2] != 0)
    changed = np.abs(lines - before[:, 4:]).sum(1)
    return {
        "number": before[:, 0] + 1,
        "day": _day(records.time),
        "pace": timed * (np.log1p(np.maximum(time - before[:, 2], 0)) / 3 - 1),
        "score": np.nan_to_num(2 * records.score - 1),
        "compiled": np.nan_to_num(2 * records.compiled - 1),
        "progress": again * 2 * (score - before[:, 3]),
        "size": (records.program != NONE) * (np.log1p(lines.sum(1)) - 2.5),
        "edit": again * (records.program != NONE) * (np.log1p(changed) - 1.5),
    }, previous


def _day(time: Array) -> Array:
    days: Array = np.nan_to_num(time / DAY_SECONDS).astype(np.float32)
    return days


def _lines(programs: Sequence[str], program: Array) -> Array:
    """[N, LINE_BUCKETS] each program's lines, counted by hash, whatever their white space."""
    distinct, index = np.unique(program, return_inverse=True)
    counts = np.zeros((len(distinct), LINE_BUCKETS), np.float32)
    for row, number in enumerate(distinct.tolist()):
        if number != NONE:
            lines = programs[number].encode(errors="replace").translate(None, b" \t\r").split()
            buckets = [zlib.crc32(line) % LINE_BUCKETS for line in lines]
            counts[row] = np.bincount(np.array(buckets, np.int64), minlength=LINE_BUCKETS)
    return counts[index]
