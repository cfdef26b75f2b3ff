"""From ProgSnap2's events to submissions, each with its score and what the compiler said."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fedtutor_client.data.parsing.cells import Column, Rows, as_numbers
from fedtutor_client.data.parsing.sources import natural_order
from fedtutor_common.protocol.arrays import Array

_LINKS = ("student", "answer", "parent", "execution", "state", "message", "score", "test")


def submissions(events: Rows) -> Rows:
    """A student's `Submit` events if any leads to a score, or else their `Run.Program` events."""
    kind = events["type"]
    cells = {name: events[name].strings() if name in events else None for name in _LINKS}
    links = pd.DataFrame(cells, index=range(len(events.numbers)), dtype="str")
    run, submit = kind.among("run.program"), kind.among("submit")
    score = links["score"].fillna(_scores_of_children(events, links).astype("str"))
    student = events["student"].distinct().codes
    runs = np.isin(student, student[run]) & ~np.isin(student, student[submit & score.notna()])
    chosen = np.where(runs, run, submit)
    compiled, error = _compilation(events, links)
    events.columns["score"] = _column(score, events.columns.get("score", kind))
    events.columns.setdefault("compiled", _column(compiled, kind))
    events.columns.setdefault("error", _column(error, kind))
    if "fail_mask" in events:
        events.columns.setdefault("failed", events["fail_mask"].mapped(_numbers_of_ones))
    if "verdicts" in events:
        events.columns.setdefault("failed", events["verdicts"].mapped(_failures))
    if "test" in events and "verdict" in events:
        events.columns.setdefault("failed", _column(_failed_tests(events, links), kind))
    events.drop(~chosen, "another kind of event")
    return events


def _column(cells: "pd.Series[str]", like: Column) -> Column:
    codes, texts = pd.factorize(cells.fillna(""))
    return replace(like, texts=pd.Series(texts, dtype="str"), codes=codes)


def _scores_of_children(events: Rows, links: pd.DataFrame) -> "pd.Series[float]":
    """For each event, the score of its run, or else the mean of its tests."""
    score = pd.Series(as_numbers(links["score"].fillna("")))
    tested = score
    if "verdict" in events:
        passed = np.where(events["verdict"].blank, np.nan, events["verdict"].among("success"))
        tested = score.fillna(pd.Series(passed))
    found = pd.Series(np.nan, links.index)
    for name, values, how in (("run.program", score, "last"), ("run.test", tested, "mean")):
        kind: Array = events["type"].among(name)
        for theirs, ours in (("parent", "answer"), ("execution", "execution")):
            found = found.fillna(_linked(links, values[kind], theirs, ours, how).mask(kind))
    return found


def _failed_tests(events: Rows, links: pd.DataFrame) -> "pd.Series[str]":
    """For each event, the ids of its tests that did not succeed."""
    verdict = events["verdict"]
    failed = events["type"].among("run.test") & ~verdict.blank & ~verdict.among("success")
    tests, found = links["test"][failed], pd.Series(None, links.index, "str")
    for theirs, ours in (("parent", "answer"), ("execution", "execution")):
        found = found.fillna(_linked(links, tests, theirs, ours, _in_order))
    return found


def _in_order(tests: "pd.Series[str]") -> str:
    return ", ".join(sorted(set(tests), key=natural_order))


def _failures(verdicts: str) -> str:
    return ", ".join(each for each in verdicts.split("|") if each.lower() != "accepted")


def _numbers_of_ones(mask: str) -> str:
    """`0110` says that tests 2 and 3 failed."""
    return ", ".join(str(number) for number, bit in enumerate(mask, start=1) if bit == "1")


def _compilation(events: Rows, links: pd.DataFrame) -> tuple["pd.Series[str]", "pd.Series[str]"]:
    """Whether each event's code compiled, and the first error.

    Both pass from an error to its compilation to its submission, and to all with the same code.
    """
    compiled = pd.Series(None, links.index, "str").mask(events["type"].among("compile.error"), "0")
    for result in events.some("result"):
        compiled = compiled.mask(result.among("error"), "0")
        compiled = compiled.mask(result.among("success", "warning"), "1")
    error = links["message"].where(compiled == "0")
    for theirs, ours in (("parent", "answer"), ("parent", "answer"), ("state", "state")):
        compiled = compiled.fillna(_linked(links, compiled, theirs, ours, "first"))
        error = error.fillna(_linked(links, error, theirs, ours, "first"))
    return compiled, error.where(compiled == "0")


def _linked(
    links: pd.DataFrame, values: "pd.Series[Any]", theirs: str, ours: str, how: Any
) -> "pd.Series[Any]":
    """For each event, `values` over that student's events whose `theirs` is its `ours`."""
    known = links[["student", theirs]].assign(value=values).dropna()
    if known.empty:
        return values[:0].reindex(links.index)
    summary = known.groupby(["student", theirs], sort=False)["value"].agg(how)
    return links[["student", ours]].join(summary, on=["student", ours])["value"]
