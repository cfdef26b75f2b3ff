"""The fixed vocabulary that a program is reduced to. It keeps no name that a student chose."""

import keyword
import re
import zlib
from functools import cache

NAME, TEXT, NUMBER, OTHER = "<name>", "<text>", "<number>", "<other>"
MISSING = "<missing>"
"""The label of a token that is absent from the source, and that the parser inserted."""
VALID_ROOT, SYNTAX_ERROR_ROOT = "<program>", "<broken program>"
"""The labels of a tree's root: without a syntax error, and with one."""

_C_FAMILY = """break case char const continue default do double else enum false float for goto if
    int long return short static switch true void volatile while"""
_RESERVED = {
    "c": f"{_C_FAMILY} auto bool extern NULL register signed sizeof struct typedef union unsigned",
    "java": f"""{_C_FAMILY} abstract assert boolean byte catch class extends final finally
        implements import instanceof interface new null package private protected public String
        super this throw throws try""",
    "python": " ".join(keyword.kwlist),
}
_LIBRARY = {
    "c": """abs atoi calloc exit fclose fgets fopen fprintf free getchar isalpha isdigit malloc pow
        printf putchar puts realloc scanf sqrt strcat strcmp strcpy strlen tolower toupper""",
    "java": """abs add charAt compareTo contains endsWith equals equalsIgnoreCase get indexOf
        isEmpty lastIndexOf length max min nextInt nextLine parseInt pow print println put remove
        replace size sort split sqrt startsWith substring toLowerCase toString toUpperCase""",
    "python": """abs append dict enumerate find float format get input int items join keys len list
        lower max min open pop print range replace round set sort sorted split str strip sum upper
        values zip""",
}
RESERVED = {language: frozenset(words.split()) for language, words in _RESERVED.items()}
LIBRARY = {language: frozenset(words.split()) for language, words in _LIBRARY.items()}

# A longer number may be a student's id, telephone number or year of birth.
_SMALL_NUMBER = re.compile(r"[0-9]{1,2}|100")
_KINDS = re.compile(
    r"(?P<number>\.?\d.*|[-+]\.?\d.*)|(?P<name>[\w$]+)|(?P<symbol>[-+*/%=<>!&|^~?:;,.@#()\[\]{}]{1,4})"
)

_QUOTED = r"""(?P<quote>["'])(?:\\.|(?!(?P=quote))[^\\\n])*(?P<closed>(?P=quote))?"""
_WORD = r"(?P<word>[\w$]+)(?=\s*(?P<next>\(?))"
_C_COMMENT = r"(?P<comment>//[^\n]*|/\*.*?(?:\*/|\Z))"
_LONG_TEXT = r"(?P<long>\"\"\".*?\"\"\"|'''.*?''')"
_LEXERS = {
    "c": re.compile(rf"{_C_COMMENT}|#[ \t]*\w+|{_QUOTED}|{_WORD}", re.DOTALL),
    "java": re.compile(f"{_C_COMMENT}|{_LONG_TEXT}|{_QUOTED}|{_WORD}", re.DOTALL),
    "python": re.compile(
        rf"(?P<comment>#[^\n]*)|[bfrBFR]{{0,2}}(?:{_LONG_TEXT}|{_QUOTED})|{_WORD}", re.DOTALL
    ),
}


def anonymise_source(text: str, language: str) -> str:
    """Return `text` without comments, with every name and every string replaced by a fixed
    placeholder, and with uniform spacing."""

    def replacement(match: re.Match[str]) -> str:
        found = match.groupdict()
        if found["word"]:
            label = normalise(found["word"], found["next"], language)
            return {NAME: "x", NUMBER: "1000"}.get(label, label)
        if found["quote"]:
            return f"{found['quote']}x{found['closed'] or ''}"
        return " " if found["comment"] else '"x"' if found.get("long") else match[0]

    lines = _LEXERS[language].sub(replacement, text).split("\n")
    return "".join(
        (line.removesuffix(line.lstrip()) if language == "python" else "") + " ".join(words) + "\n"
        for line in lines
        if (words := line.split())
    )


def normalise(token: str, following: str, language: str) -> str:
    """Return the vocabulary's label for one token.

    A library function's name is kept only where it is called, so a variable named `max` is treated
    like any other variable.

    Args:
        token: The token's text.
        following: The next token's text, which shows whether this one is called.
        language: The programming language.
    """
    if token in RESERVED[language] or (following == "(" and token in LIBRARY[language]):
        return token
    match = _KINDS.fullmatch(token)
    if match is None:
        return OTHER
    if match.lastgroup == "number":
        return token if _SMALL_NUMBER.fullmatch(token) else NUMBER
    return NAME if match.lastgroup == "name" else token


@cache
def label_id(label: str) -> int:
    """Return a 16-bit hash of the label, which is the same in every process and on every
    machine."""
    return zlib.crc32(label.encode()) & 0xFFFF
