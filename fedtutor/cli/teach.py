"""`fedtutor attention | questions | report | recommend | predict`: a school's export, as help."""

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

Sources = Annotated[
    list[Path],
    typer.Argument(
        metavar="[MODEL] DATA",
        help="A model.safetensors file if the school has one, and the school's export: "
        "a file, a folder or a zip.",
    ),
]
Classes = Annotated[list[str] | None, typer.Option("--class", help="A class. By default, all.")]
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
def attention(
    sources: Sources,
    classes: Classes = None,
    curriculum: options.Curriculum = None,
    roster: Roster = None,
    json: options.Json = False,
    *,
    reading: "ReadOptions",
) -> None:
    """The few students in each class to talk to, and why."""
    from fedtutor_client.tutoring.classes.classroom import class_title

    with _open(sources, reading, curriculum=curriculum, roster=roster) as school:
        chosen = _classes(known := school.classes(), classes)
        ranked, name_of = school.attention(chosen), school.snapshot.name_of
    if json:
        rows = [
            asdict(each)
            | {"name": name_of(each.student), "seen": each.seen and each.seen.isoformat()}
            for each in ranked
        ]
        options.print_json({"students": rows})
        return
    listed = [each for each in ranked if each.listed]
    for name, students in chosen.items():
        own = [each for each in listed if each.classroom == name]
        _show(f"{class_title(name, known)}: {len(own):,} of {len(students):,} to talk to.")
        for number, each in enumerate(own, start=1):
            pairs = zip(each.concerns, each.reasons, strict=True)
            _show(
                f"  {number}. {name_of(each.student) or each.student}{' (seen)' * bool(each.seen)}",
                *(f"     {concern.capitalize()}. {reason}" for concern, reason in pairs),
            )


@app.command()
@with_read_options
def questions(
    sources: Sources,
    classes: Classes = None,
    curriculum: options.Curriculum = None,
    roster: Roster = None,
    json: options.Json = False,
    *,
    reading: "ReadOptions",
) -> None:
    """How each question is doing, and which look miskeyed, broken or far too hard."""
    from fedtutor_client.tutoring.phrases import abridged

    with _open(sources, reading, curriculum=curriculum, roster=roster) as school:
        chosen = _classes(school.classes(), classes).values()
        students = [student for own in chosen for student in own] if classes else None
        found, quizzes = school.questions(students), school.quizzes(students)
        compared = school.other_schools(students)
    if not found:
        raise InputError(f"No answer in {sources[-1]} names its question.")
    if json:
        lists = {"questions": [*map(asdict, found)], "quizzes": [*map(asdict, quizzes)]}
        options.print_json(lists | {"skills": {id: asdict(own) for id, own in compared.items()}})
        return
    has_marks = any(each.mark is not None for each in found)
    results = "    Mark  Full marks" if has_marks else "At first  In the end"
    _show(f"Students  {results}  Tries  Strong  Weak  Question")
    for each in found:
        thirds = " " * 12 if each.strong is None else f"{each.strong:6.0%}  {each.weak:4.0%}"
        shares = f"{each.first_mark:8.0%}  {each.solved:10.0%}"
        _show(f"{each.students:8}  {shares}  {each.tries:5.1f}  {thirds}  {abridged(each.name)}")
        if wrong := each.shared_wrong_answer:
            _show(f"{'':53}{wrong.students:,} put {abridged(wrong.text, 80)}")
    reliable = [f"{q.alpha:11.2f}  {q.name}" for q in quizzes if q.alpha is not None]
    if reliable:
        _show("", "Reliability  Quiz", *reliable)
    flagged = [
        f"{abridged(each.name)} looks {each.flags[0]}. {each.note}" for each in found if each.flags
    ]
    _show("", *(flagged or ["No question looks miskeyed, broken or far too hard."]))


@app.command()
@with_read_options
def quiz(
    sources: Sources,
    classes: Classes = None,
    skills: Annotated[
        list[str] | None, typer.Option("--skill", help="An id or a name. By default, all.")
    ] = None,
    count: Annotated[int, typer.Option(help="How many questions.")] = 8,
    out: Annotated[Path | None, typer.Option(help="Also save it here, as Moodle XML.")] = None,
    curriculum: options.Curriculum = None,
    roster: Roster = None,
    force: options.Force = False,
    json: options.Json = False,
    *,
    reading: "ReadOptions",
) -> None:
    """Put together a short quiz of the questions that would tell most about a class."""
    from fedtutor_client.data.bank.options import letter, option_texts
    from fedtutor_client.tutoring.questions.short_quiz import as_moodle_xml
    from fedtutor_common.runtime.files import require_absent, write_atomically

    if out and (out.suffix.lower() != ".xml" or out.is_dir()):
        raise InputError(f"--out {out}: name a file that ends in .xml.")
    require_absent([out] if out and not force else [])
    with _open(sources, reading, curriculum=curriculum, roster=roster) as school:
        students = (each for own in _classes(school.classes(), classes).values() for each in own)
        found, course = school.short_quiz(students, skills or (), count), school.course
    if not found:
        raise InputError("The school has no question on this; give a --curriculum with a bank.")
    if out:
        write_atomically(out, as_moodle_xml(course, found))
    if json:
        rows = [asdict(each) | {"question": each.question.model_dump()} for each in found]
        options.print_json({"questions": rows})
        return
    for number, each in enumerate(found, start=1):
        listed = enumerate(option_texts(each.question))
        _show(f"{number}. {each.name}", *(f"   {letter(at)}. {text}" for at, text in listed), "")


@app.command()
@with_read_options
def predict(
    sources: Sources,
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
    from fedtutor_client.tutoring.phrases import percent

    with _open(sources, reading, curriculum=curriculum) as school:
        if problems and not school.course.problem_numbers:
            raise InputError(f"{sources[-1]} names skills and no problems; leave out --problems.")
        if json:
            ask = school.problem_chances if problems else school.mastery
            _print_json((each, [*map(asdict, ask(each))]) for each in _chosen(school, students))
            return
        for student in _chosen(school, students):
            if problems:
                wording = school.course.sources.export.attempts.wording
                lines = [
                    f"{row.chance:6.0%}  {row.answers:7}  {row.skill_answers:9}  "
                    + wording.get(row.problem, row.problem)
                    for row in school.problem_chances(student)
                ]
                _show(f"Student {student}", "Chance  Answers  On skills  Problem", *lines, "")
            else:
                rows = school.mastery(student)
                lines = [
                    f"{percent(row.chance):5}%  {percent(row.low):3}-{percent(row.high):<3}  "
                    f"{row.right if row.mark is None else format(row.mark, '.0%'):>5}  "
                    f"{row.answers:7}  {row.level:19}  {row.name}"
                    for row in rows
                ]
                result = "Marks" if any(row.mark is not None for row in rows) else "Right"
                _show(
                    f"Student {student}",
                    f"Chance   Range   {result}  Answers  {'Level':19}  Skill",
                    *lines,
                    "",
                )


@app.command()
@with_read_options
def recommend(
    sources: Sources,
    students: Students = None,
    count: Annotated[int, typer.Option(min=1, help="Steps for each student.")] = 3,
    curriculum: options.Curriculum = None,
    resources: Resources = None,
    json: options.Json = False,
    *,
    reading: "ReadOptions",
) -> None:
    """Where each student is stuck, why, and what to practise next."""
    with _open(sources, reading, curriculum=curriculum, resources=resources) as school:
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
    sources: Sources,
    classes: Classes = None,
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
    from fedtutor_client.tutoring.classes.classroom import class_title, classrooms
    from fedtutor_client.web import report as reporting

    with _open(
        sources, reading, curriculum=curriculum, resources=resources, roster=roster
    ) as school:
        known = school.classes()
        rooms = classrooms(school, _classes(known, classes), hide_names=hide_names)
        page = reporting.write(
            school,
            rooms,
            out or options.new_folder("report"),
            hide_names=hide_names,
            every_class=not classes,
            force=force,
        )
        hypotheses, findings = school.hypotheses(), {room: room.findings for room in rooms}
    if json:
        found = {
            room.name: {
                "students": len(room.members),
                "attention": [
                    {"name": room.labels[each.student], "reasons": each.reasons}
                    for each in room.listed
                ],
                "findings": [*map(asdict, findings[room])],
            }
            for room in rooms
        }
        links = [*map(asdict, hypotheses)]
        options.print_json({"classes": found, "inferred_prerequisites": links, "page": str(page)})
        return
    for room in rooms:
        title = class_title(room.name, known)
        _show(
            f"{title}: {len(room.listed):,} of {len(room.members):,} to talk to.",
            *(f"  {finding.text}" for finding in findings[room][:FINDINGS_SHOWN]),
        )
    print(f"\nReport: {page}")


def _open(sources: list[Path], reading: "ReadOptions", **lists: Path | None) -> "School":
    if len(sources) > 2 or sources[-1].suffix == ".safetensors":
        raise InputError("Give DATA, or MODEL and then DATA. Put several exports in one folder.")
    from fedtutor_client.tutoring.school import School

    options.use_one_thread()
    return School.open(
        sources[0] if len(sources) == 2 else None, sources[-1], options=reading, **lists
    )


def _classes(known: dict[str, list[str]], chosen: list[str] | None) -> dict[str, list[str]]:
    for name in set(chosen or ()) - known.keys():
        others = ", ".join(map(repr, [other for other in known if other][:10])) or "none"
        raise InputError(f"There is no class {name!r}; the classes include {others}.")
    return {name: students for name, students in known.items() if not chosen or name in chosen}


def _chosen(school: "School", students: list[str] | None) -> Iterator[str]:
    for student in students or ():
        if school.is_erased(student):
            raise InputError(f"{student!r} was erased, and nothing more is kept about them.")
        if not school.history(student):
            print(f"{student!r} has no answers here, and counts as a new student.", file=sys.stderr)
    return iter(dict.fromkeys(students or school.students()))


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
