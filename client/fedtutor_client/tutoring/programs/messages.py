"""Reduces the message of a compiler, interpreter or judge to a form that students have in
common."""

import re

from fedtutor_client.tutoring.programs.edits import KEYWORDS

MAX_MESSAGE_CHARACTERS = 160

_COMPILER = re.compile(r"(?:^|[\s:])error: *(.*)", re.IGNORECASE)
_SYMBOL = re.compile(r"\n\s*symbol *: *(.*)")
_EXCEPTION = re.compile(r"^[\w.]{0,200}(?:Error|Exception)(?::.*)?$", re.MULTILINE)
_SOURCE_LOCATION = re.compile(
    r"^(.*?\.\w+:\d+[:\d]*:|[Ll]ine:? ?\d+[:,]?)|\([^()]*line \d+\)|,? (on|at) line \d+"
)
_NAMED = re.compile(
    r"(?<![.\w])(variable|method|class) (?!(?:body|declaration|does|found)\b)[\w$]+(\(.*?\))?"
)
_QUOTED = re.compile(r"['`\u2018]([^\W\d]\w*)['\u2019]")
_BOILERPLATE = re.compile(r", maybe a missing delimiter.*|java\.lang\.")
_FAMILY = re.compile(r"(.+?(?:: |operator |found for )).+")
_VERDICTS = {
    "SIGFPE": "Crashes, most likely by dividing by zero",
    "SIGSEGV": "Crashes by using memory that is not its own",
    "Time Limit Exceeded": "Runs too long, perhaps in an endless loop",
    "Output Limit Exceeded": "Prints without end",
    "non-zero status": "Ends with a status other than 0",
    "Wrong Answer": "",
    "Presentation Error": "Prints the right values with the wrong spaces or line breaks",
}


def error_summary(message: str) -> str:
    """Return the line that names the error: a traceback's last exception, or a compiler's first
    error. File names and line numbers are removed."""
    message = "\n".join(message.strip().splitlines())
    if raised := _EXCEPTION.findall(message):
        line = raised[-1]
    elif error := _COMPILER.search(message):
        line = error[1]
    else:
        line = message.partition("\n")[0]
    if line == "cannot find symbol" and (symbol := _SYMBOL.search(message)):
        line += f": {symbol[1]}"
    return " ".join(_SOURCE_LOCATION.sub("", line[: 4 * MAX_MESSAGE_CHARACTERS]).split())[
        :MAX_MESSAGE_CHARACTERS
    ]


def normalise_error(message: str) -> str:
    """Return the error line without the student's own identifiers, so that the same mistake gives
    the same text for every student."""
    text = _NAMED.sub(r"\1 …", _BOILERPLATE.sub("", error_summary(message)).rstrip("."))
    return _QUOTED.sub(lambda found: found[0] if found[1] in KEYWORDS else "'…'", text)


def error_category(kind: str) -> str:
    """Return a normalised error message without the types or the operator that it names, as in
    "incompatible types: …"."""
    return _FAMILY.sub(r"\1…", kind)


def describe_judge_verdict(tests: str) -> str | None:
    """Return the most serious of a judge's verdicts in plain words, or None if `tests` has none.

    The result is blank for "Wrong Answer", which says nothing about the mistake.

    Args:
        tests: The text that the export gives for a submission's failed tests.
    """
    return next((words for sign, words in _VERDICTS.items() if sign in tests), None)
