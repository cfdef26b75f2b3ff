"""From a program's text to its normalised tree, by tree-sitter or by srcML."""

import importlib
import re
from array import array
from collections.abc import Callable, Iterator
from xml.etree import ElementTree

import tree_sitter

from fedtutor_client.code.labels import (
    MISSING,
    SYNTAX_ERROR_ROOT,
    TEXT,
    VALID_ROOT,
    anonymise_source,
    label_id,
    normalise,
)
from fedtutor_client.code.listings import packed_listing

MAX_NODES = 30_000
MAX_TREE_DEPTH = 200

Node = tuple[int, str, bool]
"""Depth, label, and whether the label is the student's own text. Nodes come in preorder."""
Walk = Callable[[str], Iterator[Node]]

_IGNORED = {"comment", "line_comment", "block_comment", "line_continuation", "\n"}
_TEXTS = {
    *("string", "string_literal", "char_literal", "character_literal", "string_content"),
    *("string_fragment", "character", "system_lib_string", "preproc_arg"),
}
_SRCML_TOKEN = re.compile(r"[\w$]+|\S")


def packed_tree(nodes: Iterator[Node], language: str) -> bytes:
    """Return a tree as bytes, with two uint16 for each node: its label, and how many nodes earlier
    its parent is.

    The result is empty for a program that has no tokens, or is too large or too deep.
    """
    listed: list[Node] = []
    for node in nodes:
        if node[0] > MAX_TREE_DEPTH or len(listed) == MAX_NODES:
            return b""
        listed.append(node)
    tokens = [label for _, label, written in listed if written]
    if not tokens:
        return b""
    following = iter([*tokens[1:], ""])
    latest, packed = [0] * (MAX_TREE_DEPTH + 2), array("H")
    for index, (depth, label, written) in enumerate(listed):
        latest[depth + 1] = index
        packed.append(label_id(normalise(label, next(following), language) if written else label))
        packed.append(index - latest[depth])
    return packed.tobytes()


def _tree_sitter(language: str) -> tree_sitter.Parser:
    grammar = importlib.import_module(f"tree_sitter_{language}").language()
    return tree_sitter.Parser(tree_sitter.Language(grammar))


def tree_sitter_walk(language: str) -> Walk:
    parser = _tree_sitter(language)

    def walk(text: str) -> Iterator[Node]:
        source = text.encode()
        root = parser.parse(source).root_node
        yield 0, SYNTAX_ERROR_ROOT if root.has_error else VALID_ROOT, False
        if root.has_error:
            # Error recovery depends on how many bytes it skips, so the lengths of names would
            # change the tree. Parse again with all names made the same.
            source = anonymise_source(text, language).encode()
            root = parser.parse(source).root_node
        pending = [(1, child) for child in reversed(root.children)]
        while pending:
            depth, node = pending.pop()
            kind = node.type
            if kind in _IGNORED:
                continue
            if kind in _TEXTS:
                yield depth, TEXT, False
            elif node.child_count:
                yield depth, kind, False
                pending += [(depth + 1, child) for child in reversed(node.children)]
            elif node.is_missing:
                yield depth, MISSING, False
            else:
                yield depth, source[node.start_byte : node.end_byte].decode(errors="replace"), True

    return walk


def srcml_walk(language: str) -> Walk:
    """Return a function that yields a program's nodes as srcML parses it.

    The XML tags are the inner nodes. srcML does not report syntax errors.
    """
    import srcml_caller

    dialect = getattr(srcml_caller.CodeLanguage, language)

    def below(element: ElementTree.Element, depth: int) -> Iterator[Node]:
        yield from ((depth, token, True) for token in _SRCML_TOKEN.findall(element.text or ""))
        for child in element:
            tag = child.tag.rpartition("}")[2]
            if tag in ("file", "value") or child.get("type") in ("string", "char"):
                yield depth, TEXT, False
            elif tag in ("name", "literal", "operator") and not len(child):
                yield depth, child.text or "", True
            else:
                yield depth, tag, False
                yield from below(child, depth + 1)
            yield from ((depth, token, True) for token in _SRCML_TOKEN.findall(child.tail or ""))

    def walk(text: str) -> Iterator[Node]:
        yield 0, VALID_ROOT, False
        markup = srcml_caller.to_srcml(anonymise_source(text, language), dialect, False)
        yield from below(ElementTree.fromstring(markup or ""), 1)

    return walk


WALKS = {"tree-sitter": tree_sitter_walk, "srcml": srcml_walk}
LISTING = "listing"


def make_parse_function(parser: str, language: str) -> Callable[[str], bytes]:
    """Return a function that parses a program's text and packs the result as bytes.

    Args:
        parser: The name of a parser, to get a normalised tree, or "listing", to get the tokens as
            they were written.
        language: The programming language.
    """
    if parser == LISTING:
        parse = _tree_sitter(language).parse
        return lambda text: packed_listing(parse(text.encode()).root_node, text.encode(), language)
    walk = WALKS[parser](language)
    return lambda text: packed_tree(walk(text), language)
