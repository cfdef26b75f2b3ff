"""Generated schools that practise middle-school mathematics."""

from collections.abc import Iterator
from random import Random

import pandas as pd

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

CLASS_SIZE = 28
PROBLEMS_PER_SKILL = 12

_SKILLS = {
    "multiply": ("Multiplication", ()),
    "negatives": ("Negative numbers", ()),
    "place-value": ("Place value", ()),
    "divide": ("Division", ("multiply",)),
    "area": ("Area of rectangles", ("multiply",)),
    "decimals": ("Decimals", ("place-value",)),
    "expressions": ("Evaluating expressions", ("multiply", "negatives")),
    "fractions": ("Equivalent fractions", ("divide",)),
    "coordinates": ("The coordinate plane", ("negatives",)),
    "volume": ("Volume of prisms", ("area",)),
    "add-fractions": ("Adding fractions", ("fractions",)),
    "ratios": ("Ratios and rates", ("fractions",)),
    "equations": ("Linear equations", ("expressions",)),
    "percent": ("Percentages", ("decimals", "fractions")),
}
# Name, students, and mean ability in log-odds.
_SCHOOLS = (
    ("Alder", 200, 0.0),
    ("Birch", 150, 0.45),
    ("Cedar", 120, -0.45),
    ("Elm", 170, -0.2),
    ("Hazel", 130, 0.25),
    ("Larch", 220, 0.1),
    ("Maple", 140, -0.6),
    ("Rowan", 160, 0.6),
)


def _subject() -> Subject:
    """Build the skills and problems.

    They do not depend on the seed, so a model trained on one seed's schools can serve another's.
    """
    rng = Random("mathematics")
    problems: dict[str, tuple[str, ...]] = {}
    difficulty = {}
    for skill, (_, prerequisites) in _SKILLS.items():
        typical = rng.gauss(0, 0.3)
        for number in range(1, PROBLEMS_PER_SKILL + 1):
            problem = f"{skill}-{number:02}"
            problems[problem] = (
                (skill, *prerequisites[:1]) if number == PROBLEMS_PER_SKILL else (skill,)
            )
            difficulty[problem] = rng.gauss(typical, 0.8)
    skills = {key: Skill(name=name, prerequisites=pre) for key, (name, pre) in _SKILLS.items()}
    return Subject(Catalogue(skills=skills, problems=problems), difficulty)


MATHEMATICS = _subject()


def schools(count: int = 3, *, seed: int = 0, students: int | None = None) -> GeneratedSites:
    """Generate schools, each with a term of answers.

    Args:
        count: The number of schools.
        seed: The seed for the students and their answers.
        students: The number of students at each school. By default sizes differ, and each school
            has enough validation and test students to report on them.
    """
    sites = {}
    for index in range(count):
        repeat, place = divmod(index, len(_SCHOOLS))
        name, size, ability = _SCHOOLS[place]
        name = f"{name}-{repeat + 1}".lower() if repeat else name.lower()
        sites[name] = _school(
            generate_student_ids(name, size, exactly=students), ability, Random(f"{seed} {name}")
        )
    return GeneratedSites(sites, MATHEMATICS.curriculum)


def _school(pupils: list[str], ability: float, rng: Random) -> Attempts:
    classes = -(-len(pupils) // CLASS_SIZE)
    plans = [_shuffled(list(_SKILLS), 3.0, rng) for _ in range(classes)]
    tags = {
        problem: SKILL_SEPARATOR.join(sorted(skills))
        for problem, skills in MATHEMATICS.curriculum.problems.items()
    }
    rows = []
    for place, name in enumerate(pupils):
        group = place * classes // len(pupils)
        student = SimulatedStudent(MATHEMATICS, rng, ability=ability)
        rows += [
            (name, correct, problem, tags[problem], time, f"class-{group + 1}")
            for problem, correct, time in _term(student, plans[group], 8 + group % 6, rng)
        ]
    frame = pd.DataFrame(rows, columns=["student", "correct", "problem", "skills", "time", "class"])
    names = {skill: name for skill, (name, _) in _SKILLS.items()}
    return Attempts(typed(frame), ordered_by="time", skill_names=names, generated=True)


def _shuffled(skills: list[str], spread: float, rng: Random) -> list[str]:
    """Return the skills roughly in order, each moved by noise with `spread` places of deviation.

    A skill is then often practised before its prerequisites, which lets them be found in the data.
    """
    return sorted(skills, key=lambda skill: rng.gauss(skills.index(skill), spread))


def _term(
    student: SimulatedStudent, plan: list[str], hour: int, rng: Random
) -> Iterator[tuple[str, bool, int]]:
    """Yield the problem, outcome and time of each of a student's answers in one term.

    A lesson ends at three right answers in a row. A lesson that ends without them may be repeated.
    """
    lessons = _shuffled(plan, 2.5, rng)[: rng.randint(9, len(plan))]
    day, answers, enough = 0, 0, rng.randint(55, 90)
    while answers < enough:
        skill = lessons.pop(0) if lessons else rng.choice(plan)
        day += rng.randint(1, 5)
        day += 2 * (day % 7 >= 5)
        time, streak = TERM_START + day * DAY_SECONDS + hour * 3600 + rng.randrange(900), 0
        for number in rng.sample(range(1, PROBLEMS_PER_SKILL + 1), rng.randint(4, 8)):
            problem = f"{skill}-{number:02}"
            correct = student.answer(problem)
            time += 5 + int(rng.lognormvariate(3.5 if correct else 3.9, 0.5))
            yield problem, correct, time
            answers, streak = answers + 1, (streak + 1) * correct
            if streak == 3:
                break
        if streak < 3 and rng.random() < 0.5:
            lessons.insert(rng.randint(1, 6), skill)
