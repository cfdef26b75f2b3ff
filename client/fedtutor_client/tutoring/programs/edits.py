"""What a student changed between two versions of a program, in a form that others can share."""

import re
from collections.abc import Container, Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from fedtutor_client.code.listings import MOST_CHARACTERS, Listing, Token
from fedtutor_client.code.programs import read_listings

LONGEST_EDIT = 10
"""In tokens, on either side. More than that is a rewrite, which no two students share."""
CONTEXT_LINES = 2
MOST_LINES = 18
VARIABLE = "_"

KEYWORDS = frozenset(
    """and bool boolean break case catch char class const continue def default define do double elif
    else enum except false False final float for from if import in include int is long new None not
    null NULL or pass private public return short signed sizeof static String struct switch this
    true True try typedef unsigned void while""".split()  # noqa: SIM905
)
TYPES = {
    "char",
    "double",
    "float",
    "int",
    "long",
    "short",
    "unsigned",
    "void",
    "boolean",
    "String",
}
_FRAME = {"else", "{", "}"}
_WORD = re.compile(r"\\[nt]|%[-\d.]*l?[a-z]|(\w+)")


class Edit(NamedTuple):
    """`title` is the same for every student who made it. The lines count from 0."""

    title: str
    family: str | None
    """A wider description, for when no other student made the very same edit."""
    line_before: int
    line_after: int


def listing(code: str, language: str | None) -> Listing:
    return next(read_listings([code], language))


def tokens(code: str, language: str | None) -> list[Token]:
    return listing(code, language).tokens


def edits(before: list[Token], after: list[Token], shared: Container[str]) -> Iterator[Edit]:
    """A variable is written as `VARIABLE`, unless it is one of the `shared` names of the task."""

    def spelt(part: list[Token]) -> str:
        text = ""
        for token in part:
            is_own = token.kind == "variable" and token.text not in shared
            piece = VARIABLE if is_own else token.text.replace("`", "'")
            tight = token.kind == "string" or piece in ".,;)[]" or text[-1:] in ".([!"
            tight = tight or (piece in ("(", "++", "--") and text[-1:].isalnum())
            text += piece if tight else f" {piece}"
        if text.strip() == VARIABLE:
            return "a variable"
        return f"`{text.strip()}`" if text.strip() else "a space" * bool(text)

    old_texts, new_texts = ([token.text for token in side] for side in (before, after))
    matcher = SequenceMatcher(None, old_texts, new_texts, autojunk=False)
    changes = [spans for change, *spans in matcher.get_opcodes() if change != "equal"]
    removed = [text for a, b, _, _ in changes for text in old_texts[a:b] if text not in _FRAME]
    added = [text for _, _, c, d in changes for text in new_texts[c:d] if text not in _FRAME]
    if sorted(removed) == sorted(added) and (moved := {"if", ";"} & {*added}):
        what = "putting the cases in another order" if "if" in moved else "moving a statement"
        a, _, c, _ = changes[0]
        yield Edit(f"Fixed by {what}", None, before[a].line, after[c].line)
        return
    for a, b, c, d in changes:
        old, new = before[a:b], after[c:d]
        was, now = spelt(old), spelt(new)
        if max(len(old), len(new)) > LONGEST_EDIT:
            title = ""
        elif {token.text for token in old + new} in ({"("}, {")"}):
            title = "Fixed by changing brackets"
        elif was == now:
            title = "Fixed by using another variable"
        elif was and now:
            title = f"Fixed by changing {was} to {now}"
        else:
            title = f"Fixed by adding {now}" if now else f"Fixed by removing {was}"
        if title and all(token.kind == "string" for token in old + new):
            title += " in a string"
        lines = (
            side[start - (start == end and start > 0)].line if side else 0
            for side, start, end in ((before, a, b), (after, c, d))
        )
        yield Edit(title, _family(old, new), *lines)


def _family(old: list[Token], new: list[Token]) -> str | None:
    kinds, texts = {token.kind for token in old + new}, {token.text for token in old + new}
    if min(len(old), len(new)) > LONGEST_EDIT:
        return None
    if kinds == {"string"}:
        return "Fixed by changing the text or format of a string"
    if kinds == {"comment"}:
        return "Fixed by removing or changing a comment"
    for members, what in (
        ({"<", "<=", ">", ">=", "==", "!=", "=", "!"}, "a comparison"),
        ({"&&", "||", "and", "or"}, "how conditions are joined"),
        (TYPES, "a type"),
        ({"{", "}"}, "braces"),
        ({"(", ")"}, "brackets"),
    ):
        if texts <= members:
            return f"Fixed by changing {what}"
    if all(text.strip("+-.f").replace(".", "").isdecimal() or text in "+-." for text in texts):
        return "Fixed by changing a number"
    for signs, what in (
        ({"for", "while"}, "a loop"),
        ({"if", "elif"}, "a case, with its own `if`"),
        ({"&&", "||", "and", "or"}, "part of a condition"),
        ({"else"}, "an `else`"),
        ({"return"}, "a `return`"),
        (TYPES, "a declaration"),
    ):
        if more := sum(t.text in signs for t in new) - sum(t.text in signs for t in old):
            return f"Fixed by {'adding' if more > 0 else 'removing'} {what}"
    return None


def difference(before: str, after: str, line: int) -> str:
    """The changed lines nearest to `line` of `before`, as in a unified diff."""
    old, new = (text[:MOST_CHARACTERS].expandtabs(4).split("\n") for text in (before, after))
    matcher = SequenceMatcher(None, [*map(str.strip, old)], [*map(str.strip, new)], autojunk=False)
    if not (hunks := list(matcher.get_grouped_opcodes(CONTEXT_LINES))):
        return ""
    rows: list[tuple[str, str, int]] = []
    nearest = min(hunks, key=lambda h: max(h[0][1] - line, line - h[-1][2] + 1))
    for change, a, b, c, d in nearest:
        rows += [(" " if change == "equal" else "-", old[at], at) for at in range(a, b)]
        rows += [("+", text, b) for text in new[c:d] if change != "equal"]
    rows = [row for row in rows if row[1].strip()]
    start = next((n for n, row in enumerate(rows) if row[2] >= line - 2 * CONTEXT_LINES), 0)
    return _aligned([row[:2] for row in rows[start : start + MOST_LINES]])


def excerpt(code: str, line: int) -> str:
    """The lines around `line`, which is marked with ">"."""
    lines = code[:MOST_CHARACTERS].expandtabs(4).split("\n")
    near = range(max(line - CONTEXT_LINES, 0), min(line + CONTEXT_LINES + 1, len(lines)))
    return _aligned([(">" if at == line else " ", lines[at]) for at in near if lines[at].strip()])


def _aligned(rows: list[tuple[str, str]]) -> str:
    """Each line after its mark, without the indent that they all have."""
    indent = min((len(text) - len(text.lstrip()) for _, text in rows), default=0)
    return "\n".join(f"{mark} {text[indent:].rstrip()}" for mark, text in rows)


def words(code: str, language: str | None) -> set[str]:
    """Those outside comments."""
    return set(_WORD.findall(listing(code, language).without_comments))


def masked(
    code: str, language: str | None, common: Container[str], stand_ins: dict[str, str]
) -> str:
    """Without comments, and with a stand-in for each word that could be somebody's name or id.

    `stand_ins` is added to, so that two versions of a program get the same.
    """
    return masked_words(listing(code, language).without_comments, common, stand_ins)


def masked_words(text: str, common: Container[str], stand_ins: dict[str, str]) -> str:
    def shown(match: re.Match[str]) -> str:
        word = match[1]
        is_plain = not word or len(word) <= (3 if word.isdecimal() else word.isascii())
        if is_plain or word in common or word in KEYWORDS:
            return match[0]
        return stand_ins.setdefault(word, f"name{len(stand_ins) + 1}")

    return _WORD.sub(shown, text)
