"""Coding habits in a C program that a course's compiler may be configured to reject."""

from collections import Counter
from collections.abc import Iterator

from tree_sitter import Node

DECLARATION_IN_FOR = "Declares a variable inside `for (…)`"
DECLARATION_AFTER_STATEMENT = "Declares a variable after a statement"
NO_RETURN = "`main` has no `return`"
VARIABLE_LENGTH_ARRAY = "Gives an array a variable as its size"
UNUSED = "Declares a variable and never uses it"
NESTED_FUNCTION = "Defines a function inside another"
DOUBLE_SLASH_COMMENT = "Has a `//` comment"
UNMATCHED = "Its braces or brackets do not match"


def habits_in(root: Node) -> dict[str, int]:
    """Return each habit in the tree under `root`, with the line, from 0, where it first occurs."""
    nodes = [node for node in _preorder(root) if not node.is_missing]
    comments = (node for node in nodes if node.type == "comment")
    found = [
        (DOUBLE_SLASH_COMMENT, _line(each))
        for each in comments
        if (each.text or b"").startswith(b"//")
    ]
    kinds = Counter(node.type for node in nodes)
    if any(kinds[left] != kinds[right] for left, right in ("()", "[]", "{}")):
        return dict([*reversed(found), (UNMATCHED, _line(nodes[-1]))])
    constants = {
        _name(node, "name") for node in nodes if node.type in ("preproc_def", "enumerator")
    }
    for function in (node for node in nodes if node.type == "function_definition"):
        found += _in_function(function, constants)
    return dict(reversed(found))


def _in_function(function: Node, constants: set[bytes | None]) -> Iterator[tuple[str, int]]:
    body = function.child_by_field_name("body") or function
    nodes = list(_preorder(body))
    uses = Counter(node.text for node in nodes if node.type == "identifier")
    if _name(function) == b"main" and not any(node.type == "return" for node in nodes):
        yield NO_RETURN, body.end_point[0]
    for node in nodes:
        if node.type == "function_definition" and node != function:
            if _declarators(node)[0].type == "function_declarator":
                yield NESTED_FUNCTION, _line(node)
        elif node.type == "compound_statement":
            has_statement = False
            for part in node.named_children:
                if part.type == "declaration" and has_statement:
                    yield DECLARATION_AFTER_STATEMENT, _line(part)
                has_statement |= part.type.endswith("_statement")
        elif node.type == "declaration":
            if node.parent and node.parent.type == "for_statement":
                yield DECLARATION_IN_FOR, _line(node)
            for each in _declarators(node):
                if uses[_name(each)] == 1 and each.type != "function_declarator":
                    yield UNUSED, _line(each)
        elif node.type == "array_declarator":
            size = node.child_by_field_name("size")
            if size and size.type == "identifier" and size.text not in constants:
                yield VARIABLE_LENGTH_ARRAY, _line(node)


def _declarators(node: Node) -> list[Node]:
    return node.children_by_field_name("declarator") or [node]


def _name(node: Node, field: str = "declarator") -> bytes | None:
    """Return the name that a node declares, without any pointers, array sizes or initialisers."""
    while inner := node.child_by_field_name(field):
        node = inner
    return node.text


def _line(node: Node) -> int:
    return node.start_point[0]


def _preorder(root: Node) -> Iterator[Node]:
    """Yield `root` and all of its descendants in preorder."""
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += reversed(node.children)
