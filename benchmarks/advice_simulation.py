"""On generated schools: are inferred prerequisites the planted ones, and does advice save practice?

    python -m benchmarks.advice_simulation [--seed 100] [--students 40]

This is simulation, not evidence from classrooms. The students are the data generator's own. The
method was developed on seeds 0 to 11, so the default is another.
"""

import argparse
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from random import Random
from statistics import fmean, median, stdev

from fedtutor.simulation.training import in_process, train
from fedtutor_client.answers.types import Answer
from fedtutor_client.data import generate
from fedtutor_client.tutoring.course.lists import SchoolLists
from fedtutor_client.tutoring.school import School
from fedtutor_client.tutoring.types import Level
from fedtutor_common.settings.loading import load_settings

CURRICULUM = generate.MATHEMATICS.curriculum
SKILLS = list(CURRICULUM.skills)
PROBLEMS = {s: [p for p, tags in CURRICULUM.problems.items() if tags[0] == s] for s in SKILLS}
SEEDS = 10
MASTERED = 0.8
"""The generator's own floor for a skill that a student knows already."""
MOST_ATTEMPTS = 600
START = datetime(2025, 1, 6, 9, tzinfo=UTC)

Policy = Callable[[School, str, Random], str]


def planted(skill: str) -> set[str]:
    direct = CURRICULUM.skills[skill].prerequisites
    return set(direct).union(*map(planted, direct))


def planted_links(school: School) -> list[bool]:
    return [link.prerequisite in planted(link.skill) for link in school.hypotheses()]


def at_random(school: School, student: str, rng: Random) -> str:
    return rng.choice(SKILLS)


def random_unmastered(school: School, student: str, rng: Random) -> str:
    left = [m.skill for m in school.mastery(student) if m.level != Level.MASTERED]
    return rng.choice(left or SKILLS)


def weakest_first(school: School, student: str, rng: Random) -> str:
    return min(school.mastery(student), key=lambda mastery: mastery.chance).skill


def recommended(school: School, student: str, rng: Random) -> str:
    return school.recommend(student, 1)[0].skill


def attempts_to_master(school: School, policy: Policy, name: str) -> int:
    """Until the student truly knows every skill, which no policy can see. `name` is their seed."""
    rng, student = (
        Random(f"choices {name}"),
        generate.SimulatedStudent(generate.MATHEMATICS, Random(name)),
    )
    who = f"{policy.__name__} {name}"
    for attempt in range(MOST_ATTEMPTS):
        if min(student.mastery.values()) >= MASTERED:
            return attempt
        problem = rng.choice(PROBLEMS[policy(school, who, rng)])
        correct, time = student.answer(problem), START + timedelta(seconds=45 * attempt)
        if policy is not at_random:
            answer = Answer(
                id=str(attempt), student=who, problem=problem, correct=correct, time=time
            )
            school.record(answer)
    return MOST_ATTEMPTS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--students", type=int, default=40)
    given = parser.parse_args()

    seeds = range(given.seed, given.seed + SEEDS)
    found = [planted_links(School(None, generate.schools(1, seed=s).sites["alder"])) for s in seeds]
    links = [is_planted for school in found for is_planted in school]
    print(
        f"Over {SEEDS} schools, {fmean(links):.0%} of the inferred prerequisites are planted ones "
        f"({len(links) / SEEDS:.1f} links a school)."
    )

    sites = generate.schools(3, seed=given.seed).sites
    stored = train(in_process(sites), load_settings()).model
    inferring, told = SchoolLists(), SchoolLists(curriculum=CURRICULUM)
    trials = {
        "random practice": (told, at_random),
        "random, among the unmastered": (told, random_unmastered),
        "weakest skill first": (told, weakest_first),
        "recommended, inferred links": (inferring, recommended),
        "recommended, with curriculum": (told, recommended),
    }
    names = [f"{given.seed}-{number}" for number in range(given.students)]
    print(f"Attempts to master all {len(SKILLS)} skills, for the same {len(names)} students:")
    baseline = None
    for title, (lists, policy) in trials.items():
        school = School(stored, sites["alder"], lists)  # It learns, so each policy has its own.
        attempts = [attempts_to_master(school, policy, name) for name in names]
        baseline = baseline or fmean(attempts)
        print(
            f"  {title:30} mean {fmean(attempts):4.0f} ± {stdev(attempts) / len(names) ** 0.5:2.0f}"
            f", median {median(attempts):4.0f}, {1 - fmean(attempts) / baseline:4.0%} fewer; "
            f"{attempts.count(MOST_ATTEMPTS)} unfinished at {MOST_ATTEMPTS}"
        )


if __name__ == "__main__":
    main()
