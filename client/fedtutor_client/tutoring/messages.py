"""A compiler's or an interpreter's message, without the place that it points to."""

import re

MOST_CHARACTERS = 160

_EXCEPTION = re.compile(r"[\w.]*(Error|Exception)\b")
_UP_TO_THE_ERROR = re.compile(r"^(.*?:\d+[:\d]*:|line:? ?\d+[:,]?)?\s*((fatal )?error:)?", re.I)
_PLACE = re.compile(r"\s*\([^()]*line \d+\)|,? (on|at) line \d+")


def gist(message: str) -> str:
    """The line that names the error: the last of a traceback, or a compiler's first."""
    lines = [line.strip()[: 4 * MOST_CHARACTERS] for line in message.strip().splitlines()] or [""]
    raised = [line for line in lines if _EXCEPTION.match(line)]
    line = raised[-1] if raised else next((x for x in lines if "error:" in x.lower()), lines[0])
    return _PLACE.sub("", _UP_TO_THE_ERROR.sub("", line)).strip()[:MOST_CHARACTERS]
