"""Turns ProgSnap2's events into submissions, each with its score and its compiler error."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fedtutor_client.data.parsing.cells import Column, Rows, as_numbers
from fedtutor_client.data.parsing.sources import natural_order
from fedtutor_common.protocol.arrays import Array

_LINKS = ("student", "answer", "parent", "execution", "state", "message", "score", "test")


def submissions(events: Rows) -> Rows:
    """Reduce `events` in place to the submissions, and return it.

    A student's submissions are their `Submit` events if any of those has a score, and otherwise
    their `Run.Program` events.
    """
    kind = events["type"]
    cells = {name: events[name].strings() if name in events else None for name in _LINKS}
    links = pd.DataFrame(cells, index=range(len(events.numbers)), dtype="str")
    run, submit = kind.is_one_of("run.program"), kind.is_one_of("submit")
    score = links["score"].fillna(_scores_of_children(events, links).astype("str"))
    student = events["student"].distinct().codes
    runs = np.isin(student, student[run]) & ~np.isin(student, student[submit & score.notna()])
    chosen = np.where(runs, run, submit)
    compiled, error = _compilation(events, links)
    events.columns["score"] = _column(score, events.columns.get("score", kind))
    events.columns.setdefault("compiled", _column(compiled, kind))
    events.columns.setdefault("error", _column(error, kind))
    if "fail_mask" in events:
        events.columns.setdefault("failed", events["fail_mask"].mapped(_failed_tests_in_mask))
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
    """Return for each event the score of its run, or else the mean score of its tests."""
    score = pd.Series(as_numbers(links["score"].fillna("")))
    tested = score
    if "verdict" in events:
        passed = np.where(events["verdict"].blank, np.nan, events["verdict"].is_one_of("success"))
        tested = score.fillna(pd.Series(passed))
    found = pd.Series(np.nan, links.index)
    for name, values, how in (("run.program", score, "last"), ("run.test", tested, "mean")):
        kind: Array = events["type"].is_one_of(name)
        for their_column, own_column in (("parent", "answer"), ("execution", "execution")):
            found = found.fillna(
                _aggregate_linked(links, values[kind], their_column, own_column, how).mask(kind)
            )
    return found


def _failed_tests(events: Rows, links: pd.DataFrame) -> "pd.Series[str]":
    """Return for each event the ids of its tests that did not succeed."""
    verdict = events["verdict"]
    failed = events["type"].is_one_of("run.test") & ~verdict.blank & ~verdict.is_one_of("success")
    tests, found = links["test"][failed], pd.Series(None, links.index, "str")
    for their_column, own_column in (("parent", "answer"), ("execution", "execution")):
        found = found.fillna(
            _aggregate_linked(links, tests, their_column, own_column, _join_in_order)
        )
    return found


def _join_in_order(tests: "pd.Series[str]") -> str:
    return ", ".join(sorted(set(tests), key=natural_order))


def _failures(verdicts: str) -> str:
    return ", ".join(each for each in verdicts.split("|") if each.lower() != "accepted")


def _failed_tests_in_mask(mask: str) -> str:
    """Return the numbers of the failed tests in a mask: `0110` gives `2, 3`."""
    return ", ".join(str(number) for number, bit in enumerate(mask, start=1) if bit == "1")


def _compilation(events: Rows, links: pd.DataFrame) -> tuple["pd.Series[str]", "pd.Series[str]"]:
    """Return for each event whether its code compiled, and the first compiler error.

    Both values are copied from an error event to its compile event, from there to the submission,
    and then to all of the student's events with the same code state.
    """
    compiled = pd.Series(None, links.index, "str").mask(
        events["type"].is_one_of("compile.error"), "0"
    )
    for result in events.present_columns("result"):
        compiled = compiled.mask(result.is_one_of("error"), "0")
        compiled = compiled.mask(result.is_one_of("success", "warning"), "1")
    error = links["message"].where(compiled == "0")
    for their_column, own_column in (
        ("parent", "answer"),
        ("parent", "answer"),
        ("state", "state"),
    ):
        compiled = compiled.fillna(
            _aggregate_linked(links, compiled, their_column, own_column, "first")
        )
        error = error.fillna(_aggregate_linked(links, error, their_column, own_column, "first"))
    return compiled, error.where(compiled == "0")


def _aggregate_linked(
    links: pd.DataFrame, values: "pd.Series[Any]", their_column: str, own_column: str, how: Any
) -> "pd.Series[Any]":
    """Return for each event an aggregate of `values` over the events that are linked to it.

    An event is linked if it is the same student's, and its `their_column` equals this event's
    `own_column`. `how` is the pandas aggregation.
    """
    known = links[["student", their_column]].assign(value=values).dropna()
    if known.empty:
        return values[:0].reindex(links.index)
    summary = known.groupby(["student", their_column], sort=False)["value"].agg(how)
    return links[["student", own_column]].join(summary, on=["student", own_column])["value"]
