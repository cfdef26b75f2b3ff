"""A learner's own page, and the notices of signing in. Neither says a word about anybody else."""

import base64
import hashlib
from pathlib import Path

from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from fedtutor_client.tutoring.school import School
from fedtutor_client.tutoring.types import Level

_STYLE = (Path(__file__).parent / "learner.css").read_text()
# The style is in the page, which is served at several depths and to people without a session.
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
    # A problem's name may be its wording, and its quiz may be still to come. A reason may name one.
    tried = {each.skill for each in practised}
    steps = [s for s in school.recommend(student) if s.skill in tried or s.skill not in problems]
    mastered = sum(each.level == Level.MASTERED for each in practised)
    unit = f"{school.course.unit}{'s' * (len(practised) != 1)}"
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
