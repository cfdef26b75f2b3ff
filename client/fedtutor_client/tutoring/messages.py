"""A compiler's or an interpreter's message, without the place that it points to."""

import re

from fedtutor_client.tutoring.edits import KEYWORDS

MOST_CHARACTERS = 160

_COMPILER = re.compile(r"(?:^|[\s:])error: *(.*)", re.IGNORECASE)
_SYMBOL = re.compile(r"\n\s*symbol *: *(.*)")
_EXCEPTION = re.compile(r"^[\w.]{0,200}(?:Error|Exception)(?::.*)?$", re.MULTILINE)
_PLACE = re.compile(
    r"^(.*?\.\w+:\d+[:\d]*:|[Ll]ine:? ?\d+[:,]?)|\([^()]*line \d+\)|,? (on|at) line \d+"
)
_NAMED = re.compile(r"(?<![.\w])(variable|method|class) (?!(?:does|declaration)\b)[\w$]+(\(.*?\))?")
_QUOTED = re.compile(r"['`\u2018]([^\W\d]\w*)['\u2019]")


def gist(message: str) -> str:
    """What names the error: the last exception of a traceback, or a compiler's first message."""
    message = "\n".join(message.strip().splitlines())
    if raised := _EXCEPTION.findall(message):
        line = raised[-1]
    elif error := _COMPILER.search(message):
        line = error[1]
    else:
        line = message.partition("\n")[0]
    if line == "cannot find symbol" and (symbol := _SYMBOL.search(message)):
        line += f": {symbol[1]}"
    return " ".join(_PLACE.sub("", line[: 4 * MOST_CHARACTERS]).split())[:MOST_CHARACTERS]


def kind_of(message: str) -> str:
    """The gist without the student's own names, so that the same mistake reads the same."""
    text = _NAMED.sub(r"\1 …", gist(message).rstrip("."))
    return _QUOTED.sub(lambda found: found[0] if found[1] in KEYWORDS else "'…'", text)
