"""`fedtutor predict | recommend | report`: a model and a school's export, turned into help."""

import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedtutor.cli import options
from fedtutor.cli.reading import with_read_options
from fedtutor_common.errors import InputError

if TYPE_CHECKING:
    from fedtutor_client.data.options import ReadOptions
    from fedtutor_client.tutoring.school import School
    from fedtutor_client.tutoring.types import Alert, Step

app = typer.Typer()

Data = Annotated[Path, typer.Argument(help="The school's export: a file, a folder or a zip.")]
Students = Annotated[
    list[str] | None,
    typer.Option("--student", help="A student's id, new or known. By default, all in DATA."),
]
Resources = Annotated[
    Path | None, typer.Option(help="A table of the school's resources: skill, title, url.")
]
Roster = Annotated[Path | None, typer.Option(help="A table of students: student_id, name, class.")]

FINDINGS_SHOWN = 5


@app.command()
@with_read_options
def predict(
    model: options.ModelPath,
    data: Data,
    students: Students = None,
    problems: Annotated[
        bool, typer.Option("--problems", help="For each problem, in place of each skill.")
    ] = False,
    curriculum: options.Curriculum = None,
    json: options.Json = False,
    *,
    reading: "ReadOptions",
) -> None:
    """Each student's chance of success on each skill or problem, with the evidence for it."""
    from fedtutor_client.tutoring.school import School

    options.use_one_thread()
    with School.open(model, data, curriculum=curriculum, options=reading) as school:
        if problems and not school.course.problems:
            raise InputError(f"{data} names skills and no problems; leave out --problems.")
        if json:
            ask = school.problem_chances if problems else school.mastery
            _print_json((each, [*map(asdict, ask(each))]) for each in _chosen(school, students))
            return
        for student in _chosen(school, students):
            if problems:
                wording = school.book.histories.export.attempts.wording
                lines = [
                    f"{row.chance:6.0%}  {row.answers:7}  {row.skill_answers:9}  "
                    + wording.get(row.problem, row.problem)
                    for row in school.problem_chances(student)
                ]
                _show(f"Student {student}", "Chance  Answers  On skills  Problem", *lines, "")
            else:
                lines = [
                    f"{row.chance:6.0%}  {row.right:5}  {row.answers:7}  {row.level:19}  {row.name}"
                    for row in school.mastery(student)
                ]
                _show(
                    f"Student {student}", f"Chance  Right  Answers  {'Level':19}  Skill", *lines, ""
                )


@app.command()
@with_read_options
def recommend(
    model: options.ModelPath,
    data: Data,
    students: Students = None,
    count: Annotated[int, typer.Option(min=1, help="Steps for each student.")] = 3,
    curriculum: options.Curriculum = None,
    resources: Resources = None,
    json: options.Json = False,
    *,
    reading: "ReadOptions",
) -> None:
    """Where each student is stuck, why, and what to practise next."""
    from fedtutor_client.tutoring.school import School

    options.use_one_thread()
    with School.open(
        model, data, curriculum=curriculum, resources=resources, options=reading
    ) as school:
        advice = (
            (s, school.alerts(s), school.recommend(s, count)) for s in _chosen(school, students)
        )
        if json:
            _print_json(
                (student, {"alerts": [*map(asdict, alerts)], "steps": [*map(asdict, steps)]})
                for student, alerts, steps in advice
            )
            return
        for student, alerts, steps in advice:
            _show(f"Student {student}", *_advice(alerts, steps), "")


@app.command()
@with_read_options
def report(
    model: options.ModelPath,
    data: Data,
    classes: Annotated[
        list[str] | None, typer.Option("--class", help="A class. By default, all.")
    ] = None,
    hide_names: Annotated[
        bool, typer.Option("--hide-names", help="Number the students; no file holds an id or name.")
    ] = False,
    curriculum: options.Curriculum = None,
    resources: Resources = None,
    roster: Roster = None,
    out: options.Out = None,
    force: options.Force = False,
    json: options.Json = False,
    *,
    reading: "ReadOptions",
) -> None:
    """Save the teacher's pages and a CSV for each class, and print the findings."""
    from fedtutor_client.tutoring.classroom import Classroom, class_title, classes_in, labels
    from fedtutor_client.tutoring.school import School
    from fedtutor_client.web import report as reporting

    options.use_one_thread()
    with School.open(
        model, data, curriculum=curriculum, resources=resources, roster=roster, options=reading
    ) as school:
        known = classes_in(school)
        for name in set(classes or ()) - known.keys():
            others = ", ".join(map(repr, [other for other in known if other][:10])) or "none"
            raise InputError(f"There is no class {name!r}; the classes include {others}.")
        rooms = [
            Classroom(school, name, labels(school, students, hide_names=hide_names))
            for name, students in known.items()
            if not classes or name in classes
        ]
        page = reporting.write(
            school,
            rooms,
            out or options.new_folder("report"),
            hide_names=hide_names,
            every_class=not classes,
            force=force,
        )
        hypotheses = school.hypotheses()
    if json:
        found = {
            room.name: {
                "students": len(room.members),
                "stuck_now": len(room.flagged),
                "findings": [*map(asdict, room.findings)],
            }
            for room in rooms
        }
        links = [*map(asdict, hypotheses)]
        options.print_json({"classes": found, "inferred_prerequisites": links, "page": str(page)})
        return
    for room in rooms:
        title = class_title(room.name, known)
        _show(
            f"{title}: {len(room.flagged):,} of {len(room.members):,} stuck in their latest work.",
            *(f"  {finding.text}" for finding in room.findings[:FINDINGS_SHOWN]),
        )
    print(f"\nReport: {page}")


def _chosen(school: "School", students: list[str] | None) -> Iterator[str]:
    for student in students or ():
        if school.is_erased(student):
            raise InputError(f"{student!r} was erased, and nothing more is kept about them.")
        if not school.history(student):
            print(f"{student!r} has no answers here, and counts as a new student.", file=sys.stderr)
    return school.each(dict.fromkeys(students or school.students()))


def _print_json(students: Iterable[tuple[str, object]]) -> None:
    """One student at a time: every student by every problem may not fit in memory."""
    print('{"students": {', end="")
    for number, (student, found) in enumerate(students):
        print(f"{', ' * bool(number)}{dumps(student)}: {dumps(found, allow_nan=False)}", end="")
    print("}}")


def _advice(alerts: "list[Alert]", steps: "list[Step]") -> Iterator[str]:
    for alert in alerts:
        detail = alert.gap.reason if alert.gap else alert.error or ""
        yield f"  ! {alert.signal.capitalize()} on {alert.name}. {alert.reason} {detail}".rstrip()
    for number, step in enumerate(steps, start=1):
        kind = f"{step.move}, a hypothesis" if step.hypothesis else step.move
        yield f"  {number}. {step.name} ({kind}). {step.reason}"
        for resource in step.resources:
            record = f" ({resource.helped} of {resource.tried} similar students did well after it)"
            yield f"     - {resource.title} {resource.url or ''}".rstrip() + record * bool(
                resource.tried
            )


def _show(*lines: str) -> None:
    """A compiler's message or a skill's name must not be able to steer the terminal."""
    print("\n".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", line) for line in lines))
