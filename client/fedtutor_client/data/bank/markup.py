"""Converts a question's HTML to markup that is safe to show, or to plain text.

No markup is copied from the source. Text is escaped again, and only tags from a short list are
written, without attributes. So the result runs no script, and loads nothing from elsewhere.
"""

import re
from functools import lru_cache
from html import escape, unescape
from html.parser import HTMLParser
from urllib.parse import unquote

_INLINE = {"b", "strong", "i", "em", "u", "s", "sub", "sup", "code"}
_BLOCKS = {"p", "div", "pre", "blockquote", "ul", "ol", "li", "table", "tr", "td", "th"}
_HIDDEN_TAGS = {"script", "style", "template", "title"}
_EMBEDDED = re.compile(r"data:image/(png|jpeg|gif|webp);base64,[A-Za-z0-9+/=]+")
_FORMULA = re.compile(r"(?is)[^?]*\b(?:latex|tex)\b[^?]*\?(.+)")
"""Matches the URL of a picture from a service that draws formulas. The query is the TeX."""
_TEX_SIGNS = {"times": "×", "rightarrow": "→", "to": "→", "in": "∈", "notin": "∉", "neq": "≠"}  # noqa: RUF001
_TEX_SIGNS |= {"leq": "≤", "geq": "≥", "le": "≤", "ge": "≥", "cdot": "·", "div": "÷", "pm": "±"}
_TEX_SIGNS |= {"cup": "∪", "cap": "∩", "subset": "⊂", "subseteq": "⊆", "emptyset": "∅"}  # noqa: RUF001
_TEX_SIGNS |= {"pi": "π", "sigma": "σ", "rho": "ρ", "bowtie": "⋈", "wedge": "∧", "vee": "∨"}  # noqa: RUF001
_TEX_SIGNS |= {"left": "", "right": "", "{": "{", "}": "}", ",": " ", " ": " ", "_": "_"}
_TEX = re.compile(r"([_^])(?:\{((?:[^{}\\]|\\.)*)\}|(\w))|\\([A-Za-z]+|.)")
_TEX_STYLE = re.compile(r"\\color\{\w+\}|\\(bf|it|rm|large|small|displaystyle)\b ?")
_MARKUP = re.compile(r"(?i)</[a-z][a-z\d]*>|<(br|img)\b[^<>]*>")
MAX_TAG_DEPTH = 40
MISSING_PICTURE = "[picture"


def looks_like_html(text: str) -> bool:
    """Return whether the text has HTML markup. `x < 3` and `What does <b> do?` have none."""
    return bool(_MARKUP.search(text))


def safe_html(text: str, *, is_html: bool) -> str:
    """Return the text as HTML that is safe to show.

    Tables, lists, emphasis and pictures embedded as `data:` URLs are kept.

    Args:
        text: A question's wording, option or feedback.
        is_html: Whether `text` is HTML. If not, it is escaped and its line breaks are kept.
    """
    if not is_html:
        return escape(text).replace("\n", "<br>")
    writer = _Sanitiser()
    writer.feed(text.replace("<![", "<! ["))  # Python's parser fails on some marked sections.
    writer.close()
    return "".join([*writer.parts, *(f"</{tag}>" for tag in reversed(writer.open))]).strip()


@lru_cache(2**14)
def one_line(text: str, *, is_html: bool) -> str:
    """Return the text as one line of plain text. If `is_html`, its markup is removed."""
    if is_html:
        text = safe_html(text, is_html=True).replace("<sup>", "^")
        text = re.sub(rf"</?({'|'.join(_INLINE)})>", "", text)
        text = unescape(re.sub(r"<[^>]*>", " ", re.sub(r"<img[^>]*>", " [picture] ", text)))
    return " ".join(text.split())


class _Sanitiser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self.open: list[str] = []
        self._skipping = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self._skipping or tag in _HIDDEN_TAGS:
            self._skipping = self._skipping or tag
        elif tag == "br":
            self.parts.append("<br>")
        elif tag == "img":
            self.parts.append(_picture(dict(attrs).get("src") or "", dict(attrs).get("alt") or ""))
        elif tag in _INLINE | _BLOCKS:
            if tag in ("p", "li", "td", "th", "tr") and self.open[-1:] == [tag]:
                self.handle_endtag(tag)  # HTML lets these end where the next begins.
            if len(self.open) < MAX_TAG_DEPTH:
                self.open.append(tag)
                self.parts.append(f"<{tag}>")

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in ("br", "img"):
            self.handle_starttag(tag, attrs)

    def handle_endtag(self, tag: str) -> None:
        if self._skipping:
            self._skipping *= tag != self._skipping
        elif tag == "br":
            self.parts.append("<br>")  # Browsers take </br> for a line break.
        elif tag in self.open:
            while (last := self.open.pop()) != tag:
                self.parts.append(f"</{last}>")
            self.parts.append(f"</{tag}>")

    def handle_data(self, data: str) -> None:
        if not self._skipping:
            self.parts.append(escape(data))


def _picture(address: str, description: str) -> str:
    if _EMBEDDED.fullmatch(address):
        return f'<img src="{address}" alt="{escape(description)}">'
    if formula := _FORMULA.fullmatch(address):
        tex = _TEX_STYLE.sub("", unquote(formula[1]).replace("&space;", " "))
        return f"<i>{_formula(escape(tex))}</i>"
    return f"{MISSING_PICTURE}{description and ': '}{escape(description)}]"


def _formula(escaped_tex: str) -> str:
    """Convert common TeX symbols, subscripts and superscripts to HTML. Other TeX is kept."""

    def drawn(found: re.Match[str]) -> str:
        if found[4]:
            return _TEX_SIGNS.get(found[4], found[0])
        tag = "sub" if found[1] == "_" else "sup"
        return f"<{tag}>{_formula(found[2] or found[3] or '')}</{tag}>"

    return _TEX.sub(drawn, escaped_tex)
