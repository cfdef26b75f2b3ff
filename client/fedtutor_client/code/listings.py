"""A program's tokens as its author wrote them, for the teacher's pages. No model reads them."""

import marshal
import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from tree_sitter import Node

from fedtutor_client.code.habits import habits_in

MAX_LISTING_CHARACTERS = 20_000
MAX_LISTING_TOKENS = 1_500

_STRINGS = ("string", "string_literal", "char_literal", "character_literal")
_PIECE = re.compile(r"\\.|%[-\d.]*[a-z]+|\w+|.")
"""Matches one piece of a string literal: an escape, a format specifier, a word or any character."""


class Token(NamedTuple):
    text: str
    kind: str
    """One of "comment", "string" (a piece of a string literal), "variable" and "other"."""
    line: int


class SourceListing(NamedTuple):
    """A program's tokens and text. Every field is empty if the program could not be parsed."""

    tokens: list[Token]
    without_comments: str
    """The text with each comment replaced by a placeholder. The lines keep their numbers."""
    habits: dict[str, int]
    """For a C program, the line where each habit that a compiler may reject first occurs."""

    @classmethod
    def unpacked(cls, packed: bytes) -> "SourceListing":
        tokens, text, habits = marshal.loads(zlib.decompress(packed)) if packed else ([], "", {})
        return cls(list(map(Token._make, tokens)), text, habits)


def packed_listing(root: Node, source: bytes, language: str) -> bytes:
    """Return a program's listing as compressed bytes, to be sent from the parser's process.

    Args:
        root: The root of the tree that was parsed from `source`.
        source: The program's text, in UTF-8.
        language: The programming language.
    """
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
    # A truncated program would falsely seem to lack things, such as closing braces.
    is_whole = len(source) <= MAX_LISTING_CHARACTERS
    habits = habits_in(root) if language == "c" and is_whole else {}
    return zlib.compress(marshal.dumps((tokens[:MAX_LISTING_TOKENS], shown, habits)), 1)


def _leaves(root: Node) -> Iterator[Node]:
    """Yield the tree's leaves in source order. A string literal counts as one leaf."""
    pending = root.children[::-1]
    while pending:
        node = pending.pop()
        if node.child_count and node.type not in _STRINGS:
            pending += reversed(node.children)
        elif not node.is_missing:
            yield node
