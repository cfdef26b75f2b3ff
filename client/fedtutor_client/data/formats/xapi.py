"""A file of xAPI statements: a list, a record store's reply, or one to a line."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fedtutor_client.data.drafts import column_conversion
from fedtutor_client.data.drafts.assembly import Draft
from fedtutor_client.data.formats.statements import Answered, Unmarked, Voiding, interpret
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing.choices import Choices
from fedtutor_client.data.parsing.limits import require_size
from fedtutor_client.data.parsing.sheets import Sheet, rows_to_columns
from fedtutor_client.data.parsing.sources import File
from fedtutor_common.errors import InputError

SUFFIXES = (".json", ".jsonl", ".ndjson")
MAX_BYTES = 1 << 30
MORE_PAGES_NOTE = "The record store says that more pages follow; save each of them in one folder."
# The meaning of each field of `Answered`.
_MEANINGS = "answer student name made_problem wording assignment correct score time response order"
_WHITESPACE = re.compile(r"[\s\ufeff]*")


def read(file: File, options: ReadOptions, choices: Choices) -> Draft:
    answers, numbers, withdrawn, notes, number = [], [], set(), list[str](), 0
    unmarked, senders = 0, defaultdict[str, defaultdict[str, set[str]]](lambda: defaultdict(set))
    statements = _statements(file, file.encoding(options.encoding, choices), notes)
    for number, statement in enumerate(statements, start=1):
        try:
            found = interpret(statement)
        except ValueError as error:
            raise InputError(f"{file.name}, statement {number}: {error}.") from None
        if isinstance(found, Voiding):
            withdrawn.add(found.id)
        elif isinstance(found, Unmarked):
            unmarked += 1
        elif isinstance(found, Answered):
            senders[found.problem][found.wording].add(found.student)
            answers.append((*found[:-1], found.stored and round(found.stored.timestamp() * 1e6)))
            numbers.append(number)
    blocks = partial(rows_to_columns, answers, 0)
    sheet = Sheet(file.name, "", [*Answered._fields], 0, blocks, choices.within(str(file.path)))
    rows = sheet.load({meaning: at for at, meaning in enumerate(_MEANINGS.split())})
    rows.renumber(np.array(numbers, np.int32)[rows.numbers - 1], "statement")
    rows.dropped.update({"no mark": unmarked, "not an answer": number - len(answers) - unmarked})
    draft = column_conversion.build_draft(sheet, rows, ReadOptions(), "xapi")
    wording = {problem: text for problem, own in senders.items() if (text := _wording(own))}
    return replace(draft, withdrawn=withdrawn, notes=notes, wording=wording)


def _wording(senders: Mapping[str, set[str]]) -> str:
    """Return a problem's wording, given the students whose statements had each wording.

    If several students answered, a wording that only one of them sent is not used. It may name that
    student, and would remain after their data is erased.
    """
    fewest = min(2, len(set().union(*senders.values())))
    return next((text for text, own in senders.items() if text and len(own) >= fewest), "")


def _statements(file: File, encoding: str, notes: list[str]) -> Iterator[Any]:
    require_size(file.name, file.size, most=MAX_BYTES)
    with file.text(encoding) as stream:
        pieces, size = [], 0
        while piece := stream.read(1 << 24):
            require_size(file.name, size := size + len(piece), most=MAX_BYTES)
            pieces.append(piece)
    text, position, decoder = "".join(pieces), 0, json.JSONDecoder()
    del pieces
    while (gap := _WHITESPACE.match(text, position)) and gap.end() < len(text):
        try:
            value, position = decoder.raw_decode(text, gap.end())
        except (ValueError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise InputError(f"{file.name} is not JSON ({cause}); export it again.") from None
        if isinstance(value, dict) and "statements" in value:
            notes[:], value = [MORE_PAGES_NOTE] * bool(value.get("more")), value["statements"]
        for item in value if isinstance(value, list) else [value]:
            yield item.get("statement", item) if isinstance(item, dict) else item
