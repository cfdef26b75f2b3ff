"""Why a C program did not compile, where the export has no message.

What a compiler refuses depends on how the course has set it up. So a habit counts as a cause only
if the school's programs that did compile, on any exercise, hardly ever have it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from weakref import WeakKeyDictionary

from fedtutor_client.tutoring.programs import edits
from fedtutor_client.tutoring.programs.edits import Token
from fedtutor_client.tutoring.snapshot import Snapshot

FEWEST_COMPILED, MOST_COMPILED = 20, 400
TOLERATED = 0.01
"""The share of compiled programs that may seem to have a habit, since reading tokens can err."""

IN_FOR = "Declares a variable inside `for (…)`"
LATE = "Declares a variable after a statement"
NO_RETURN = "`main` has no `return`"
SIZE = "Gives an array a variable as its size"
UNUSED = "Declares a variable and never uses it"
NESTED = "Defines a function inside another"
SLASHES = "Has a `//` comment"
UNMATCHED = "Its braces or brackets do not match"

_DECLARES = {*edits.TYPES, "const", "enum", "signed", "static", "struct"}
_allowed = WeakKeyDictionary[Snapshot, set[str] | None]()


def causes(snapshot: Snapshot, code: str) -> list[str]:
    """The habits of a program that this school's compiler refuses."""
    if snapshot.course.language != "c":
        return []
    if snapshot not in _allowed:
        table = snapshot.everyone
        programs = [*dict.fromkeys(filter(None, table["code"][table["compiled"] == 1]))]
        sample = programs[:: len(programs) // MOST_COMPILED + 1]
        counts = Counter(habit for each in sample for habit in habits(each))
        usual = {habit for habit, count in counts.items() if count > TOLERATED * len(sample)}
        _allowed[snapshot] = usual if len(sample) >= FEWEST_COMPILED else None
    allowed = _allowed[snapshot]
    return [] if allowed is None else [habit for habit in habits(code) if habit not in allowed]


def habits(code: str) -> dict[str, int]:
    """Each with the line, from 0, where it first shows."""
    everything = edits.tokens(code, "c")
    if len(everything) == edits.MOST_TOKENS:  # Cut short, it would seem to lack things.
        return {}
    directives = {token.line for token in everything if token[:2] == ("#", "sign")}
    constants = {token.text for token in everything if token.line in directives}
    tokens = [
        t for t in everything if t.kind not in ("string", "comment") and t.line not in directives
    ]
    found = [(SLASHES, t.line) for t in everything if t[:2] == ("//", "comment")]
    counts = Counter(token.text for token in tokens)
    if any(counts[left] != counts[right] for left, right in ("()", "[]", "{}")):
        found.append((UNMATCHED, tokens[-1].line))
    else:
        for head, body in _functions(tokens):
            found += _in_function(head, body, constants)
    return dict(reversed(found))


def _functions(tokens: Sequence[Token]) -> Iterator[tuple[Sequence[Token], Sequence[Token]]]:
    """What comes before each one's body, and the body."""
    depth = start = opened = 0
    for at, token in enumerate(tokens):
        if token.text == "{" and (depth := depth + 1) == 1:
            opened = at
        elif token.text == "}" and (depth := depth - 1) == 0:
            if tokens[opened - 1].text == ")":
                yield tokens[start:opened], tokens[opened + 1 : at + 1]
            start = at + 1


def _in_function(
    head: Sequence[Token], body: Sequence[Token], constants: set[str]
) -> Iterator[tuple[str, int]]:
    uses = Counter(token.text for token in body)
    if "return" not in uses and any(token.text == "main" for token in head):
        yield NO_RETURN, body[-1].line
    has_statement = [False]  # For each block that is open.
    for statement in _statements(body):
        texts, line = [token.text for token in statement], statement[0].line
        has_own_type = [token.kind for token in statement[:2]] == ["variable"] * 2
        if texts[0] not in _DECLARES and not has_own_type:
            has_statement[-1] |= texts[0] != "}"
            if any(a == "for" and b in _DECLARES for a, b in zip(texts, texts[2:], strict=False)):
                yield IN_FOR, line
        elif texts[-2:] == [")", "{"]:
            yield NESTED, line
        else:
            if has_statement[-1]:
                yield LATE, line
            yield from _in_declaration(statement, uses, constants)
        if texts[-1] == "{":
            has_statement.append(False)
        elif texts[-1] == "}" and len(has_statement) > 1:
            has_statement.pop()


def _statements(body: Sequence[Token]) -> Iterator[Sequence[Token]]:
    """Each ends with a semicolon or a block's brace."""
    start = depth = 0
    for at, token in enumerate(body):
        if token.text == "(" or (token.text == "{" and (depth or _is_list(body, at))):
            depth += 1
        elif depth:
            depth -= token.text in ")}"
        elif token.text in ";{}":
            yield body[start : at + 1]
            start = at + 1


def _is_list(body: Sequence[Token], at: int) -> bool:
    """Whether the brace there opens a list of values, and not a block."""
    return any(token.text in ("=", "enum") for token in body[max(at - 2, 0) : at])


def _in_declaration(
    statement: Sequence[Token], uses: Counter[str], constants: set[str]
) -> Iterator[tuple[str, int]]:
    depth = 0
    for at, (before, token) in enumerate(pairwise(statement), start=1):
        depth += (token.text in "([{") - (token.text in ")]}")
        if depth or token.kind != "variable" or before.text not in {",", *edits.TYPES}:
            continue
        if uses[token.text] == 1:
            yield UNUSED, token.line
        match statement[at + 1 : at + 3]:
            case [Token("["), Token(size, "variable")] if size not in constants:
                yield SIZE, token.line
