"""The same answers give the same advice, however and whenever they arrived."""

import tempfile
from dataclasses import asdict, is_dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedtutor import Answer, School
from fedtutor_client.tutoring.classes.lesson import suggest_lesson
from fedtutor_client.tutoring.phrases import percent
from fedtutor_client.tutoring.types import Level
from tests.support.classes import MONDAY, attempts_of, room_of
from tests.support.tutoring import CURRICULUM, model

PROBLEMS = [*(f"{s}-0{n}" for s in ("area", "multiply", "divide") for n in (1, 2, 3)), "a", "b"]
RANKS = {Level.STRUGGLING: 0, Level.TOO_LITTLE_EVIDENCE: 1, Level.PRACTISING: 1, Level.MASTERED: 2}
seeds = st.integers(0, 2**32)


def term(rng, size=260):
    """With retries, partial marks, a program, a wrong key, and answers that share a time."""
    student, problem = rng.integers(14, size=size), rng.choice(PROBLEMS, size)
    is_right = (rng.logistic(size=size) < (student - 4) / 3) ^ (problem == "area-01")
    has_marks = rng.random() < 0.5
    frame = pd.DataFrame(
        {
            "answer": np.arange(size).astype(str),
            "student": [f"s{number}" for number in student],
            "problem": problem,
            "skills": [CURRICULUM.problems.get(each, ["own"])[0] for each in problem],
            "time": MONDAY + 3 * 86_400 * rng.integers(12, size=size),
            "correct": is_right,
            "score": np.where(is_right, 1, has_marks * rng.integers(10, size=size) / 10),
            "code": np.where((problem == "b") & (rng.random(size) < 0.7), "int x;", None),
            "class": np.where(student < 11, "7a", "7b"),
        }
    )
    return frame.drop_duplicates(["student", "problem", "time"]).sort_values("time", kind="stable")


def sent(frame):
    rows = frame.rename(columns={"answer": "id"}).astype(object).replace({np.nan: None})
    return [Answer(**row) for row in rows.to_dict("records")]


def advice(school):
    room = room_of(school, "7a")
    found = [
        school.attention(),
        school.questions(),
        room.findings,
        suggest_lesson(room),
        school.classes(),
    ]
    for student in [*school.students(), "new"]:
        asks = school.mastery, school.alerts, school.recommend, school.next_problems
        found += [*(ask(student) for ask in asks), school.problem_chances(student, PROBLEMS)]
    return list(flattened(found))


def flattened(value):
    value = asdict(value) if is_dataclass(value) else value
    if isinstance(value, dict | list | tuple):
        for part in value.items() if isinstance(value, dict) else value:
            yield from flattened(part)
    else:
        yield value


@pytest.mark.slow
@pytest.mark.parametrize("has_model", [False, True])
@settings(derandomize=True, max_examples=5, deadline=None)
@given(seed=seeds)
def test_an_export_live_answers_in_any_order_and_a_restart_give_the_same_advice(has_model, seed):
    rng, stored = np.random.default_rng(seed), model() if has_model else None
    frame = term(rng)
    expected = pytest.approx(advice(School(stored, attempts_of(frame))), abs=1e-6)
    shuffled = frame.sample(frac=1, random_state=rng)
    cut = rng.choice([int(has_model), 150])  # Only an export tells a model the language of code.
    exported = attempts_of(shuffled[:cut].sort_values("time"))
    with tempfile.TemporaryDirectory() as folder:
        with School(stored, exported if cut else None, folder=Path(folder)) as live:
            answers = sent(shuffled[cut:])
            live.record(answers[0].model_copy(update={"student": "erased", "problem": "theirs"}))
            live.record(answers[1].model_copy(update={"id": "deleted"}))
            for part in np.array_split(np.arange(len(answers)), 12):
                live.record_all(answers[number] for number in part)
                live.problem_chances("s1"), live.attention()  # Reading must change nothing.
            live.erase("erased")
            live.delete_answer(answers[1].student, "deleted")
            assert advice(live) == expected
        with School(stored, exported if cut else None, folder=Path(folder)) as restarted:
            assert advice(restarted) == expected


@pytest.mark.parametrize("has_model", [False, True])
@settings(derandomize=True, max_examples=10, deadline=None)
@given(seed=seeds)
def test_a_right_answer_never_lowers_a_level_and_a_level_agrees_with_its_chance(has_model, seed):
    rng = np.random.default_rng(seed)
    frame = term(rng)
    school, time = School(model() if has_model else None, attempts_of(frame)), frame["time"].max()
    for number in range(40):
        student, problem = f"s{rng.integers(15)}", rng.choice(frame["problem"])
        time += rng.choice([1, 600, 10 * 86_400])
        before, is_right = school.mastery(student), bool(rng.random() < 0.7)
        moment = datetime.fromtimestamp(time, UTC)
        school.record(
            Answer(id=f"n{number}", student=student, problem=problem, correct=is_right, time=moment)
        )
        for was, now in zip(before, school.mastery(student), strict=True):
            if is_right:
                assert now.chance >= was.chance - 1e-9
                assert RANKS.get(now.level, 1) >= RANKS.get(was.level, 1)
            shown = percent(now.chance)
            agrees = {Level.MASTERED: shown >= 80, Level.STRUGGLING: shown < 50}
            assert (agrees | {Level.PRACTISING: 50 <= shown < 80}).get(now.level, True)
            assert now.low < now.chance < now.high


def test_a_snapshot_stays_as_it_was_when_answers_come():
    frame = term(np.random.default_rng(0))
    school = School(None, attempts_of(frame[:200]))
    expected, room = room_of(school, "7a").members, room_of(school, "7a")
    school.record_all(sent(frame[200:]))
    assert room.members == expected != room_of(school, "7a").members
