"""A program in its author's own words, for the teacher's pages. No model reads this."""

import marshal
import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from tree_sitter import Node

from fedtutor_client.code.habits import habits_in

MOST_CHARACTERS = 20_000
MOST_TOKENS = 1_500

_STRINGS = ("string", "string_literal", "char_literal", "character_literal")
_PIECE = re.compile(r"\\.|%[-\d.]*[a-z]+|\w+|.")
"""Of a string: an escape, a format, a word or a sign."""


class Token(NamedTuple):
    text: str
    kind: str
    """"comment", "string" for a piece of one, "variable", or "other"."""
    line: int


class Listing(NamedTuple):
    """It is empty for a program that could not be parsed."""

    tokens: list[Token]
    without_comments: str
    """Each comment is a mark, and the lines keep their numbers."""
    habits: dict[str, int]
    """Of a C program, as `habits_in` gives them."""

    @classmethod
    def unpacked(cls, packed: bytes) -> "Listing":
        tokens, text, habits = marshal.loads(zlib.decompress(packed)) if packed else ([], "", {})
        return cls(list(map(Token._make, tokens)), text, habits)


def packed_listing(root: Node, source: bytes, language: str) -> bytes:
    """Of the tree of `source`, as it leaves the parser's process."""
    leaves, tokens, kept, end = list(_leaves(root)), list[tuple[str, str, int]](), list[bytes](), 0
    kinds = ["", *(leaf.type for leaf in leaves), ""]
    for leaf, before, kind, after in zip(leaves, kinds, kinds[1:], kinds[2:], strict=False):
        text = source[leaf.start_byte : leaf.end_byte].decode(errors="replace")
        line = leaf.start_point[0]
        if kind.endswith("comment") or (kind == "string" and text[:3] in ('"""', "'''")):
            mark = {"//": "// …", "/*": "/* … */"}.get(text[:2], "# …")
            tokens.append((mark.split()[0], "comment", line))
            kept += source[end : leaf.start_byte], (mark + "\n" * text.count("\n")).encode()
            end = leaf.end_byte
        elif kind in _STRINGS:
            tokens += [(piece, "string", line) for piece in _PIECE.findall(text)]
        else:
            is_variable = kind == "identifier" and after != "(" and before != "."
            tokens += [
                (word, "variable" if is_variable else "other", line) for word in text.split()
            ]
    shown = b"".join([*kept, source[end:]]).decode(errors="replace").removesuffix("\n")
    is_whole = len(source) <= MOST_CHARACTERS  # Cut short, it would seem to lack things.
    habits = habits_in(root) if language == "c" and is_whole else {}
    return zlib.compress(marshal.dumps((tokens[:MOST_TOKENS], shown, habits)), 1)


def _leaves(root: Node) -> Iterator[Node]:
    """In order. A string is one leaf."""
    pending = root.children[::-1]
    while pending:
        node = pending.pop()
        if node.child_count and node.type not in _STRINGS:
            pending += reversed(node.children)
        elif not node.is_missing:
            yield node
