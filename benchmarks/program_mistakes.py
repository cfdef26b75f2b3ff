"""Do the groups of mistakes recover planted bugs, and how much real failing work do they cover?

    python -m benchmarks.program_mistakes [EXPORT ...] [--show N]

On a generated semester, a bug is a wrong choice at one place in a solution, and it is recovered if
one group of its exercise holds submissions of which at least four in five have it.
"""

import argparse
import re
from collections import Counter, defaultdict
from pathlib import Path

from fedtutor_client.code.distance import WorkingPrograms, token_strings
from fedtutor_client.code.programs import read_programs
from fedtutor_client.data import generate, read
from fedtutor_client.data.generate.exercises import EXERCISES
from fedtutor_client.data.records import encode
from fedtutor_client.data.table import Attempts
from fedtutor_client.tutoring.classes.classroom import Classroom
from fedtutor_client.tutoring.programs import mistakes
from fedtutor_client.tutoring.programs.distances import Closeness
from fedtutor_client.tutoring.programs.mistakes import Sign
from fedtutor_client.tutoring.school import School
from fedtutor_common.protocol.catalogue import Catalogue

TOP = 5
FEWEST_STUDENTS = 5
PURITY = 0.8


def whole_school(attempts: Attempts) -> Classroom:
    school = School(None, attempts)
    return Classroom(school, "", {student: student for student in school.students()})


def planted_bugs(problem: str, code: str) -> set[tuple[int, int, str]]:
    """Each as its solution, place and wrong text, found by matching the generator's template."""

    def pattern(text: str) -> str:
        return re.sub(r"\\\$[rix]", r"[a-z]+?", re.escape(text.replace(" ", "")))

    for number, solution in enumerate(EXERCISES[problem].solutions):
        parts = re.split("«(.*?)»", solution)
        choices = [[*map(pattern, part.split("¦"))] for part in parts[1::2]]
        groups = [f"({'|'.join(options)})" for options in choices]
        whole = "".join(pattern(a) + b for a, b in zip(parts[::2], [*groups, ""], strict=True))
        if found := re.fullmatch(whole + r"\}", re.sub(r"\s", "", code.partition("{")[2])):
            made = zip(choices, found.groups(), strict=True)
            picks = [next(o for o in own if re.fullmatch(o, text)) for own, text in made]
            return {(number, at, o) for at, o in enumerate(picks) if o != choices[at][0]}
    raise ValueError(f"No solution of {problem} fits:\n{code}")


def recovery(attempts: Attempts) -> tuple[int, int, float]:
    """Bugs recovered, bugs that enough students made, and the purity of the groups by edit."""
    room, recovered, planted, pure, grouped = whole_school(attempts), 0, 0, 0, 0
    for item, report in room.questions.items():
        exercise = mistakes.group_submissions(room.snapshot, item, room.labels)
        bugs = {s: planted_bugs(report.problem, s.code) for s in exercise.failing if s.compiled}
        makers, found = defaultdict(set), set()
        for submission, own in bugs.items():
            for bug in own:
                makers[bug[2]].add(submission.student)
        for (sign, _), members in exercise.groups.items():
            if sign in (Sign.EDIT, Sign.CODE):
                counts = Counter(text for s in members for text in {b[2] for b in bugs[s]})
                text, count = counts.most_common(1)[0]
                found |= {text} if count >= PURITY * len(members) else set()
                pure, grouped = pure + count, grouped + len(members)
        common = {text for text, students in makers.items() if len(students) >= FEWEST_STUDENTS}
        recovered, planted = recovered + len(common & found), planted + len(common)
    return recovered, planted, pure / grouped


def coverage(attempts: Attempts, show: int) -> str:
    room, covered, failing = whole_school(attempts), Counter[str](), 0
    for number, (item, report) in enumerate(room.questions.items()):
        found = room.mistakes(item, hide_names=False)
        top = [group for group in found.groups if group.sign != Sign.UNEXPLAINED][:TOP]
        failing += found.failing
        for group in top:
            covered[group.sign] += group.submissions
            if number % max(len(room.questions) // max(show, 1), 1) == 0 and show:
                print(f"  {report.name}: {group.students:3} students, {group.title}")
    parts = ", ".join(f"{sign} {count / failing:.0%}" for sign, count in covered.most_common())
    return f"{covered.total() / failing:.0%} of {failing:,} failing submissions ({parts})"


def closeness(attempts: Attempts) -> str:
    """Each failing try meets the working programs that came before it."""
    records = encode(attempts, Catalogue(), "").as_numbered_at_school()
    tokens = [*token_strings(read_programs(records.programs, records.language)), ""]
    efforts, working, soon = defaultdict(list), defaultdict(WorkingPrograms), defaultdict(list)
    keys = list(zip(records.student.tolist(), records.questions.problem.tolist(), strict=True))
    for key, correct in zip(keys, records.correct, strict=True):
        efforts[key].append(correct)
    tries = Counter()
    for row in records.time_rank.argsort():
        key, program = keys[row], tokens[records.program[row]]
        tries[key] += 1
        outcomes, others = efforts[key], working[key[1]]
        if program and records.correct[row]:
            others.add(program)
        elif program and len(others) and not any(outcomes[: tries[key]]):
            share = others.distance(program, {}) / len(program)
            group = Closeness.of(share, tries[key], len(others))
            soon[group].append(any(outcomes[tries[key] :][:2]))
    return ", ".join(f"{k} {sum(own) / len(own):.0%} of {len(own)}" for k, own in soon.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exports", type=Path, nargs="*")
    parser.add_argument("--show", type=int, default=0, help="Print the groups of N exercises.")
    given = parser.parse_args()
    recovered, planted, purity = recovery(generate.course(1, seed=100).sites["semester-1"])
    print(
        f"Generated: {recovered} of the {planted} bugs that at least {FEWEST_STUDENTS} students "
        f"made have a group, and {purity:.0%} of the submissions in such groups have its bug."
    )
    for path in given.exports:
        print(f"{path.name}: the top {TOP} groups cover {coverage(read(path), given.show)}")
        print(f"  Solved within two more tries: {closeness(read(path))}")


if __name__ == "__main__":
    main()
