"""A document as one HTML file that loads nothing and is laid out for paper."""

import base64
import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment
from markupsafe import Markup

_STYLE = Path(__file__).with_name("document.css").read_text(encoding="utf-8")
_DIGEST = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
CONTENT_SECURITY_POLICY = f"default-src 'none'; img-src data:; style-src 'sha256-{_DIGEST}'"
"""The content security policy under which a document shows."""


@dataclass(frozen=True)
class TableBlock:
    """The first cell of each row is that row's heading."""

    headings: Sequence[tuple[str, str]]
    """Each column's title, and a line that explains it."""
    rows: Sequence[Sequence[str]]
    number_columns: Collection[int] = ()
    """The indices of the columns to align to the right."""


@dataclass(frozen=True)
class ListBlock:
    points: Sequence[tuple[str, str]]
    """Each point's first words, which are bold, and the rest of it."""


@dataclass(frozen=True)
class ImageBlock:
    svg: bytes
    description: str

    @property
    def data_url(self) -> str:
        return f"data:image/svg+xml;base64,{base64.b64encode(self.svg).decode()}"


@dataclass(frozen=True)
class FileLinksBlock:
    files: Sequence[str]
    """The names of files in the same folder as the document."""


Block = str | TableBlock | ListBlock | ImageBlock | FileLinksBlock
"""A string is a paragraph. An empty one is left out."""


@dataclass(frozen=True)
class Document:
    """A model card, a school's report or a study. All of its text is plain text, and is escaped.

    Attributes:
        title: The heading of the page.
        origin: A line that says where its figures come from, and when.
        summary: The paragraph at the top.
        sections: The blocks under each heading.
    """

    title: str
    origin: str
    summary: str
    sections: dict[str, Sequence[Block]]

    def html(self) -> str:
        source = Path(__file__).with_name("document.html").read_text(encoding="utf-8")
        template = Environment(autoescape=True, trim_blocks=True).from_string(source)
        return template.render(document=self, style=Markup(_STYLE), policy=CONTENT_SECURITY_POLICY)
