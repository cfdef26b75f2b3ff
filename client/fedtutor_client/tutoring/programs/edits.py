"""What a student changed between two versions of a program, in a form that can be compared between
students."""

import re
from collections.abc import Container, Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from fedtutor_client.code.listings import MAX_LISTING_CHARACTERS, SourceListing, Token
from fedtutor_client.code.programs import read_listings

LONGEST_EDIT = 10
"""The most tokens that one edit may remove, or add. A longer change is a rewrite, which no two
students have in common."""
CONTEXT_LINES = 2
MOST_LINES = 18
VARIABLE_PLACEHOLDER = "_"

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
_BLOCK_TOKENS = {"else", "{", "}"}
_WORD = re.compile(r"\\[nt]|%[-\d.]*l?[a-z]|(\w+)")


class CodeEdit(NamedTuple):
    """One change to a program. `title` is the same for every student who made that change.

    The lines count from 0.
    """

    title: str
    family: str | None
    """A more general description, used when no other student made exactly the same edit."""
    line_before: int
    line_after: int


def listing(code: str, language: str | None) -> SourceListing:
    return next(read_listings([code], language))


def tokens(code: str, language: str | None) -> list[Token]:
    return listing(code, language).tokens


def edits(before: list[Token], after: list[Token], shared: Container[str]) -> Iterator[CodeEdit]:
    """Yield the edits that turn one version of a program into the next.

    Args:
        before: The earlier version's tokens.
        after: The later version's tokens.
        shared: Names that most students use in this exercise. A title shows these as they are, and
            any other variable as a placeholder.
    """

    def display_text(part: list[Token]) -> str:
        text = ""
        for token in part:
            is_own = token.kind == "variable" and token.text not in shared
            piece = VARIABLE_PLACEHOLDER if is_own else token.text.replace("`", "'")
            tight = token.kind == "string" or piece in ".,;)[]" or text[-1:] in ".([!"
            tight = tight or (piece in ("(", "++", "--") and text[-1:].isalnum())
            text += piece if tight else f" {piece}"
        if text.strip() == VARIABLE_PLACEHOLDER:
            return "a variable"
        return f"`{text.strip()}`" if text.strip() else "a space" * bool(text)

    old_texts, new_texts = ([token.text for token in side] for side in (before, after))
    matcher = SequenceMatcher(None, old_texts, new_texts, autojunk=False)
    changes = [spans for change, *spans in matcher.get_opcodes() if change != "equal"]
    removed = [
        text for a, b, _, _ in changes for text in old_texts[a:b] if text not in _BLOCK_TOKENS
    ]
    added = [text for _, _, c, d in changes for text in new_texts[c:d] if text not in _BLOCK_TOKENS]
    if sorted(removed) == sorted(added) and (moved := {"if", ";"} & {*added}):
        what = "putting the cases in another order" if "if" in moved else "moving a statement"
        a, _, c, _ = changes[0]
        yield CodeEdit(f"Fixed by {what}", None, before[a].line, after[c].line)
        return
    for a, b, c, d in changes:
        old, new = before[a:b], after[c:d]
        was, now = display_text(old), display_text(new)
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
        yield CodeEdit(title, _edit_category(old, new), *lines)


def _edit_category(old: list[Token], new: list[Token]) -> str | None:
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


def nearest_diff_hunk(before: str, after: str, line: int) -> str:
    """Return the group of changed lines that is nearest to `line`, as in a unified diff.

    `line` is a line of `before`, counted from 0.
    """
    old, new = (text[:MAX_LISTING_CHARACTERS].expandtabs(4).split("\n") for text in (before, after))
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
    return _dedented_lines([row[:2] for row in rows[start : start + MOST_LINES]])


def excerpt(code: str, line: int) -> str:
    """Return the lines of `code` around `line`, which counts from 0 and is marked with ">"."""
    lines = code[:MAX_LISTING_CHARACTERS].expandtabs(4).split("\n")
    near = range(max(line - CONTEXT_LINES, 0), min(line + CONTEXT_LINES + 1, len(lines)))
    return _dedented_lines(
        [(">" if at == line else " ", lines[at]) for at in near if lines[at].strip()]
    )


def _dedented_lines(rows: list[tuple[str, str]]) -> str:
    """Join (prefix, line) pairs into one text, without the indent that all the lines have."""
    indent = min((len(text) - len(text.lstrip()) for _, text in rows), default=0)
    return "\n".join(f"{mark} {text[indent:].rstrip()}" for mark, text in rows)


def words(code: str, language: str | None) -> set[str]:
    """Return the words of a program that are outside its comments."""
    return set(_WORD.findall(listing(code, language).without_comments))


def masked(
    code: str, language: str | None, common: Container[str], stand_ins: dict[str, str]
) -> str:
    """Return `code` without comments, and with a placeholder for each word that could be somebody's
    name or id.

    Args:
        code: The program's text.
        language: The programming language.
        common: Words that identify nobody, which are kept.
        stand_ins: The placeholder of each word that has been replaced. New ones are added to it, so
            that two versions of a program get the same placeholders.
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
