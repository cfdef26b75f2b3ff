"""A learner's progress page, and the sign-in notices. Neither shows data about anybody else."""

import base64
import hashlib
from pathlib import Path

from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from fedtutor_client.tutoring.school import School
from fedtutor_client.tutoring.types import Level

_STYLE = (Path(__file__).parent / "learner.css").read_text()
# The style is inline, because the page is served under several paths and to people without a
# session.
_POLICY = (
    "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; style-src "
    f"'sha256-{base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()}'"
)
_WORDS = {Level.MASTERED: "Mastered", Level.STRUGGLING: "Needs more practice"}
_templates = Environment(
    loader=PackageLoader(__package__, "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)


def notice(title: str, text: str, status: int = 200) -> HTMLResponse:
    return _page(status, title=title, text=text, steps=(), practised=())


def progress(school: School, student: str) -> HTMLResponse:
    (practised, _), problems = school.overview(student), school.course.stand_ins
    # Where a problem stands in for a skill, its name may give away the wording of a future quiz. So
    # hide such problems until the student has tried them, and hide the reasons, which may name one.
    tried = {each.skill for each in practised}
    steps = [s for s in school.recommend(student) if s.skill in tried or s.skill not in problems]
    mastered = sum(each.level == Level.MASTERED for each in practised)
    unit = f"{school.course.word_for_skill}{'s' * (len(practised) != 1)}"
    text = f"You have practised {len(practised)} {unit}"
    text += f", and mastered {mastered}." if mastered else "."
    return _page(
        200,
        title="Your progress",
        text=text if practised else "None of your answers has arrived here yet.",
        steps=steps,
        with_reasons=not problems,
        practised=[(each, _WORDS.get(each.level, "In progress")) for each in practised],
    )


def _page(status: int, **values: object) -> HTMLResponse:
    page = _templates.get_template("learner.html").render(style=_STYLE, **values)
    return HTMLResponse(page, status, {"Content-Security-Policy": _POLICY})
