"""Converts written dates and times to seconds since 1970. A time without a zone is UTC."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedtutor_client.data.clarification import Alternative
from fedtutor_client.data.parsing import days
from fedtutor_client.data.parsing.cells import MISSING_VALUE_TEXTS, Column, as_numbers, try_cast
from fedtutor_common.durations import DAY_SECONDS
from fedtutor_common.protocol.arrays import Array

_SPREADSHEET_EPOCH = 25_569
_NOT_A_DATE = "is not a date; write it as 2025-03-31 14:05"
IGNORE_TIMES_ALTERNATIVE = Alternative(
    condition="the times can be left out", options={"columns": {"time": ""}}
)
_TIME_OF_DAY = (
    r"(?i)^[\pZ,T]?(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?\pZ*"
    r"(?:(?P<half>[ap])\.?\pZ?m\b\.?)?\pZ*(?:Z|[A-Z]{2,3}[TC]\b)?\pZ*"
    r"(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?\b)?(?P<rest>.*)$"
)
# The ranges of numbers that are read as dates, each as (lowest, upper limit, units per second):
# a spreadsheet's day numbers from 1990 to 2099, and Unix time in seconds down to nanoseconds.
_SERIAL, *_UNIX = [
    (32_874, 73_051, 1 / DAY_SECONDS),
    *((3e8 * n, 5e9 * n, n) for n in (1, 1e3, 1e6, 1e9)),
]


def are_dates(column: Column) -> bool:
    """Return whether the cells are dates, and not numbers that give only an order."""

    def gives_only_order() -> bool:
        first = column.texts[:100]
        if (first != "").any() and np.isnan(as_numbers(first)).all():
            return False
        values = as_numbers(column.texts)
        zero, values = values == 0, values[values > 0]
        if not len(values) or (zero.any() and values.max() > 2 * values.min()):
            return bool(zero.any())  # Elapsed times start at 0 for each student.
        ranges = [_SERIAL, (19_700_101, 21e6), (19_700_101e6, 21e12)]
        dates = any(low <= values.min() and values.max() < high for low, high, *_ in ranges)
        return not (dates or any(low <= np.median(values) < high for low, high, _ in _UNIX))

    return not column.choose("gives only the order", gives_only_order)


def parse_timestamps(column: Column, date_order: str | None) -> Array:
    """Return each cell's time in seconds since 1970, or NaN where it is missing.

    Each cell is parsed by itself, except that the order of day and month and the language of month
    names are decided for the whole column.

    Args:
        column: The dates and times.
        date_order: `dmy`, `mdy` or `ymd`, or None to decide from the cells.
    """
    if not len(column.texts):
        return np.zeros(0)
    for zone in (None, "UTC"):  # This is the fast path, for ISO 8601.
        if (stamps := try_cast(pa.array(column.texts), pa.timestamp("us", zone))) is not None:
            return column.per_cell(np.asarray(stamps.cast(pa.int64())) / 1e6)
    if try_cast(pa.array(column.texts), pa.float64()) is not None:
        values = _from_numbers(column.texts)
    else:
        values = _from_texts(column, date_order)
    if np.isnan(values).any():  # Some platforms write 0 for no time.
        column = replace(column, texts=column.texts.mask(column.texts.isin(["0", "0.0"]), ""))
    column.refuse_unparsed(values, _NOT_A_DATE, lambda _: [IGNORE_TIMES_ALTERNATIVE])
    return column.per_cell(np.round(values * 1e6) / 1e6)


def _from_numbers(texts: "pd.Series[str]") -> Array:
    numbers = as_numbers(texts)
    values = np.full(len(numbers), np.nan)
    for low, high, unit in _UNIX:
        values = np.where((low <= numbers) & (numbers < high), numbers / unit, values)
    serial = (_SERIAL[0] <= numbers) & (numbers < _SERIAL[1])
    values[serial] = np.round((numbers[serial] - _SPREADSHEET_EPOCH) * DAY_SECONDS, 3)
    if (rest := texts[np.isnan(values)]).str.fullmatch(r"\d{8}(\d{6})?").any():  # 20250314130500
        digits = rest.where(rest.str.fullmatch(r"(19|20)\d{6}(\d{6})?")).str.ljust(14, "0")
        stamps = pd.to_datetime(digits, format="%Y%m%d%H%M%S", errors="coerce")
        values[np.isnan(values)] = (stamps - pd.Timestamp(0)).dt.total_seconds()
    return values


def _from_texts(column: Column, date_order: str | None) -> Array:
    """Return the seconds since 1970 of each written date and time.

    Even many timestamps have few distinct dates and times of day, so each of those is parsed once.
    """
    (day, texts), (clock, clocks) = _split_date_and_time(column.texts)
    since_midnight, rests = _parse_times_of_day(clocks)
    if (rests != "").any():  # As in "Fri Mar 14 13:05 2025".
        whole = pd.Series(np.array(texts, object)[day] + " " + rests.to_numpy(object)[clock])
        day, texts = pd.factorize(whole)
    texts = [re.sub(r"(?i)([\s,]|(?<=\d)T|\bat)+$", "", text[:100]).strip() for text in texts]
    order = date_order or column.choices.choose(
        "date order", lambda: days.detect_date_order(texts), ""
    )
    if any(map(days.NUMERIC_DATE.fullmatch, texts)):
        column.choices.applied.add("date_order")
    if order in ("", "?"):
        dates = [days.NUMERIC_DATE.fullmatch(text) for text in texts]
        unclear = [
            d and (order or not (days.detect_date_order([d[0]]) or d[1] == d[3])) for d in dates
        ]
        cause = f"may start with the {'year' if order else 'day or the month'}"
        orders = [
            Alternative(condition=f"the {first} comes first", options={"date_order": name})
            for name, first in {"ymd": "year", "dmy": "day", "mdy": "month"}.items()
        ]
        column.refuse(np.array(unclear, bool)[day], cause, lambda _: orders[not order :])
    listed = pd.Series(texts, dtype="str")
    midnights = _from_numbers(listed)
    worded = np.isnan(as_numbers(listed)) & ~listed.str.lower().isin(MISSING_VALUE_TEXTS).to_numpy()
    midnights[worded] = days.dates_to_seconds(listed[worded].tolist(), order, column.choices)
    values = since_midnight[clock]
    if (half := np.array([days.half_of_day(text) for text in texts])).any():
        values = np.where(
            half[day], values % (DAY_SECONDS / 2) + (half[day] - 1) * DAY_SECONDS / 2, values
        )
    return np.add(values, midnights[day], out=values)


def _split_date_and_time(texts: "pd.Series[str]") -> list[tuple[Array, Any]]:
    """Split each text into a date and a time of day, before the hour at its first colon.

    Each of the two parts is returned as (codes, distinct texts).
    """
    halves = []
    for chunk in pa.chunked_array(pa.array(texts)).chunks:
        _, offsets, content = chunk.buffers()
        starts = np.frombuffer(offsets, np.int64)[chunk.offset :][: len(chunk) + 1]
        colon = pc.find_substring(chunk, ":").to_numpy()
        cuts = np.repeat(starts.astype(np.int32), 2)[:-1]
        cuts[1::2] = np.where(colon < 2, starts[1:], starts[:-1] + colon - 2)
        # Before an hour of one digit, there may be a character of several bytes.
        letters, inner = np.frombuffer(content, np.uint8), colon >= 2
        cuts[1::2][inner] += letters[cuts[1::2][inner]] >= 0x80
        buffers = [None, pa.py_buffer(cuts), content]  # The same bytes, as twice as many texts.
        halves.append(pa.Array.from_buffers(pa.binary(), 2 * len(chunk), buffers))
    encoded = pa.chunked_array(halves, pa.binary()).dictionary_encode().chunks
    sides, distinct = [], encoded[-1].dictionary
    for side in (0, 1):
        codes = np.concatenate([chunk.indices.to_numpy()[side::2] for chunk in encoded])
        used = np.zeros(len(distinct), bool)
        used[codes] = True
        found = [text.decode() for text in distinct.filter(used).tolist()]
        sides.append(((np.cumsum(used, dtype=np.int32) - 1)[codes], found))
    return sides


def _parse_times_of_day(texts: list[str]) -> tuple[Array, "pd.Series[str]"]:
    """Return each time of day in seconds since midnight UTC, and any text that follows it."""
    found = pc.extract_regex(
        pa.array([text or "0:00" for text in texts], pa.string()), _TIME_OF_DAY
    )
    part = pa.Table.from_struct_array(found).to_pandas().astype("str").fillna("")
    keys = "hour", "minute", "second", "hours", "minutes"
    hour, minute, second, hours, minutes = (as_numbers(part[key]) for key in keys)
    second, offset = np.nan_to_num(second), np.nan_to_num(60 * hours + np.nan_to_num(minutes))
    hour = np.where(part["half"] != "", hour % 12 + 12 * part["half"].isin(["p", "P"]), hour)
    values = 3600 * hour + 60 * minute + second - np.where(part["sign"] == "-", -60, 60) * offset
    values[(hour > 24) | (minute > 59) | (second >= 61)] = np.nan
    return values, part["rest"]
