"""A compiler's or an interpreter's message, without the place that it points to."""

import re

MOST_CHARACTERS = 160

_COMPILER = re.compile(r"(?:^|[\s:])error: *(.*)", re.IGNORECASE)
_SYMBOL = re.compile(r"\n\s*symbol *: *(.*)")
_EXCEPTION = re.compile(r"^[\w.]{0,200}(?:Error|Exception)(?::.*)?$", re.MULTILINE)
_PLACE = re.compile(
    r"^(.*?\.\w+:\d+[:\d]*:|[Ll]ine:? ?\d+[:,]?)|\([^()]*line \d+\)|,? (on|at) line \d+"
)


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
