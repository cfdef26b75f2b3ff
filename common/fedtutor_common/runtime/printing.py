"""A short document as one HTML file that loads nothing and is laid out for paper."""

import base64
import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment
from markupsafe import Markup

_STYLE = Path(__file__).with_name("printing.css").read_text(encoding="utf-8")
_DIGEST = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
POLICY = f"default-src 'none'; img-src data:; style-src 'sha256-{_DIGEST}'"
"""The content security policy under which a document shows."""
NAMES_SHOWN = 4


@dataclass(frozen=True)
class Grid:
    """A table. Each heading is a title and a line that explains it."""

    headings: Sequence[tuple[str, str]]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Points:
    """A list. Each point is a few bold words and what follows them."""

    points: Sequence[tuple[str, str]]


Block = str | Grid | Points


@dataclass(frozen=True)
class Document:
    """All of its text is plain text, and is escaped."""

    title: str
    origin: str
    summary: str
    sections: dict[str, Sequence[Block]]

    def html(self) -> str:
        source = Path(__file__).with_name("printing.html").read_text(encoding="utf-8")
        template = Environment(autoescape=True, trim_blocks=True).from_string(source)
        return template.render(document=self, style=Markup(_STYLE), policy=POLICY)


def day(seconds: float) -> str:
    """Such as "2 January 2027"."""
    return time.strftime("%d %B %Y", time.localtime(seconds)).lstrip("0")


def counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"


def some_of(names: Sequence[str]) -> str:
    """Such as "a, b and c", or "a, b, c and 40 more"."""
    if len(names) > NAMES_SHOWN:
        names = [*names[: NAMES_SHOWN - 1], f"{len(names) - NAMES_SHOWN + 1:,} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))
