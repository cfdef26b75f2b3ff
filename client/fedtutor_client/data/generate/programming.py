"""A generated Java course, taught in several semesters."""

import re
from collections.abc import Iterator
from itertools import count as counter
from random import Random
from string import Template

import pandas as pd

from fedtutor_client.data.generate.exercises import EXERCISES, SKILLS, ExerciseTemplate
from fedtutor_client.data.generate.simulated_student import (
    TERM_START,
    GeneratedSites,
    SimulatedStudent,
    Subject,
    generate_student_ids,
)
from fedtutor_client.data.table import SKILL_SEPARATOR, Attempts, typed
from fedtutor_common.durations import DAY_SECONDS
from fedtutor_common.protocol.catalogue import Catalogue, Skill

TESTS_PER_EXERCISE = 8
PROGRAMMING = Subject(
    Catalogue(
        skills={key: Skill(name=name, prerequisites=pre) for key, (name, pre) in SKILLS.items()},
        problems={name: exercise.skills for name, exercise in EXERCISES.items()},
    ),
    {name: exercise.difficulty for name, exercise in EXERCISES.items()},
)

# Students, and mean ability in log-odds.
_SEMESTERS = ((130, 0.2), (110, -0.4), (120, 0.5), (110, -0.1))
_VARIABLES = {
    "r": ("result", "total", "answer", "out", "res"),
    "i": ("i", "j", "k", "index"),
    "x": ("x", "value", "item", "v"),
}
_BUG = re.compile("«(.*?)»")
# Each typo is a pattern for the text that is deleted, and the compiler's message about it.
_TYPOS = (
    (r";$", "';' expected"),
    (r"\)(?= \{|;$)", "')' expected"),
    (r"\}\n\Z", "reached end of file while parsing"),
    (r"^ +return .*\n(?=\}\n\Z)", "missing return statement"),
    (r"(?<=  )int (?=\w+ =)", "cannot find symbol"),
)


def course(count: int = 3, *, seed: int = 0, students: int | None = None) -> GeneratedSites:
    """Generate a Java course with one site for each semester.

    Args:
        count: The number of semesters.
        seed: The seed for the students and their programs.
        students: The number of students in each semester. By default sizes differ, and each
            semester has enough validation and test students to report on them.
    """
    sites = {}
    for index in range(count):
        name = f"semester-{index + 1}"
        size, ability = _SEMESTERS[index % len(_SEMESTERS)]
        rng, start = Random(f"{seed} {name}"), TERM_START + index * 182 * DAY_SECONDS
        rows = [
            {"student": who, "class": f"section-{place % 3 + 1}", **submission}
            for place, who in enumerate(
                generate_student_ids(f"s{index + 1}", size, exactly=students)
            )
            for submission in _semester(
                SimulatedStudent(PROGRAMMING, rng, ability=ability), start, rng
            )
        ]
        frame = pd.DataFrame(rows)
        frame["answer"] = [f"{name}-{number + 1}" for number in range(len(frame))]
        sites[name] = Attempts(
            typed(frame),
            format="progsnap2",
            ordered_by="time",
            skill_names={skill: title for skill, (title, _) in SKILLS.items()},
            language="java",
            generated=True,
        )
    return GeneratedSites(sites, PROGRAMMING.curriculum)


def _semester(student: SimulatedStudent, start: int, rng: Random) -> Iterator[dict[str, object]]:
    names = {slot: rng.choice(options) for slot, options in _VARIABLES.items()}
    time = start
    for problem in sorted(EXERCISES, key=lambda name: (EXERCISES[name].assignment, rng.random())):
        exercise = EXERCISES[problem]
        time += rng.randrange(600, 3 * DAY_SECONDS)
        for code, score, error in _submissions(student, problem, names, rng):
            time += 10 + int(rng.lognormvariate(4.5, 0.8))
            yield {
                "correct": score == 1,
                "problem": problem,
                "skills": SKILL_SEPARATOR.join(sorted(exercise.skills)),
                "time": time,
                "score": score,
                "assignment": exercise.assignment,
                "code": code,
                "compiled": error is None,
                "error": error,
            }


def _submissions(
    student: SimulatedStudent, problem: str, names: dict[str, str], rng: Random
) -> Iterator[tuple[str, float, str | None]]:
    """Yield the code, score and compiler error of each try, until one passes or the student stops.

    A bug stays in later submissions until the student finds it.
    """
    exercise, chance = EXERCISES[problem], student.chance(problem)
    solution = exercise.solutions[sum(rng.random() > chance for _ in exercise.solutions[1:])]
    places = [place.split("¦") for place in _BUG.findall(solution)]
    bugs = {
        place: rng.choice(options[1:])
        for place, options in enumerate(places)
        if rng.random() > chance ** (1.3 / len(places))
    }
    for _ in range(rng.randint(4, 9)):
        code, error = _program(exercise, solution, bugs, names), None
        if rng.random() < 0.35 * (1 - chance):
            code, error = _mistype(code, rng)
        failed = min(TESTS_PER_EXERCISE, sum(2 + place % 3 for place in bugs))
        yield code, 0.0 if error else 1 - failed / TESTS_PER_EXERCISE, error
        student.learn(problem)
        if not bugs and not error:
            return
        chance = student.chance(problem)
        if not error:
            bugs = {place: bug for place, bug in bugs.items() if rng.random() > 0.15 + 0.6 * chance}


def _program(
    exercise: ExerciseTemplate, solution: str, bugs: dict[int, str], names: dict[str, str]
) -> str:
    place = counter()
    body = _BUG.sub(lambda found: bugs.get(next(place), found[1].split("¦")[0]), solution)
    text = f"public {exercise.signature} {{ {Template(body).substitute(names)} }}"
    lines, depth = [], 0
    for line in re.findall(r"(?:for \(.*?\) \{|\} else.*?\{|\}|\S.*?[;{])", text):
        depth -= line.startswith("}")
        lines.append("    " * depth + line + "\n")
        depth += line.endswith("{")
    return "".join(lines)


def _mistype(code: str, rng: Random) -> tuple[str, str]:
    slips = [
        (found, message)
        for pattern, message in _TYPOS
        for found in re.finditer(pattern, code, re.MULTILINE)
    ]
    found, message = rng.choice(slips)
    line = code.count("\n", 0, found.start()) + 1
    broken = code[: found.start()] + code[found.end() :]
    return broken, f"line {line}: error: {message}"
