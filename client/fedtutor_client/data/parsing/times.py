"""Dates and times as people write them, to seconds since 1970. Without a zone, a time is UTC."""

import re
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from fedtutor_client.data.parsing.cells import MISSING, Column, as_numbers, cast, whole_numbers
from fedtutor_client.data.parsing.ordering import rows_where
from fedtutor_common.protocol.arrays import Array

DAY = 86_400
_EPOCH = datetime(1970, 1, 1)
_SPREADSHEET_EPOCH = 25_569
_USUAL_YEARS = 8
_CAUSE = "is not a date; write it as 2025-03-31 14:05, or do without times by --column time="
_CLOCK = (
    r"(?i)^[\pZ,T]?(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?\pZ*"
    r"(?:(?P<half>[ap])\.?m\b\.?)?\pZ*(?:Z|[A-Z]{2,3}[TC]\b)?\pZ*"
    r"(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?\b)?(?P<rest>.*)$"
)
_NUMERIC_DAY = re.compile(r"(\d\d?)([./-]) ?(\d\d?)\2 ?(\d\d|\d{4})")


_MONTHS = """januar janvier enero, februar février febrero, märz mars marzo, avril abril, mai mayo,
juni juin junio, juli juillet julio, août agosto, septembre septiembre, oktober octobre octubre,
novembre noviembre, dezember décembre diciembre"""
_WEEKDAYS = """montag lundi lunes, dienstag mardi martes, mittwoch mercredi miércoles,
donnerstag jeudi jueves, freitag vendredi viernes, samstag samedi sábado,
sonntag dimanche domingo"""


def _with(english: Any, others: str) -> Any:
    return [(*own, *more.split()) for own, more in zip(english, others.split(","), strict=True)]


class _Words(parser.parserinfo):
    """English, German, French and Spanish."""

    JUMP = [*parser.parserinfo.JUMP, "de", "um", "à"]
    MONTHS = _with(parser.parserinfo.MONTHS, _MONTHS)
    WEEKDAYS = _with(parser.parserinfo.WEEKDAYS, _WEEKDAYS)


_parse = parser.parser(_Words()).parse


def tidy_seconds(texts: Any) -> Array | None:
    """The quick way, for an Arrow array of ISO 8601, or of whole seconds or milliseconds."""
    if (values := whole_numbers(texts)) is not None:
        for unit in (1, 1e3):
            if not ((values < 3e8 * unit) | (values >= 5e9 * unit)).any():
                return values / unit
        return None
    for zone in (None, "UTC"):
        if (stamps := cast(texts, pa.timestamp("us", zone))) is not None:
            microseconds: Array = np.asarray(stamps.cast(pa.int64()))
            return microseconds / 1e6
    return None


def seconds(column: Column, date_order: str | None) -> Array | None:
    """NaN where missing. None if the cells are numbers that cannot be dates."""
    if not len(column.texts):
        return np.zeros(0)
    if (tidy := tidy_seconds(pa.array(column.texts))) is not None:
        return column.cells(tidy)
    filled = rows_where((column.texts != "").to_numpy())[:100]
    first = column.texts[: filled.max(initial=0) + 1].take(filled)
    if np.isnan(as_numbers(first)).all():
        return _written(column, date_order)
    values = as_numbers(column.texts)
    column.refuse_unread(values, _CAUSE)
    if (zero := values == 0).any():  # It stands for no time, or starts each student's stopwatch.
        column = replace(column, texts=column.texts.mask(zero, ""))
        values = np.where(zero, np.nan, values)
        if np.isnan(values).all() or np.nanmax(values) > 2 * np.nanmin(values):
            return None
    typical = np.nanmedian(values)
    if 19_700_101 <= np.nanmin(values) <= np.nanmax(values) <= 21_001_231:
        return _written(column, "ymd")
    if 19_700_101e6 <= np.nanmin(values) <= np.nanmax(values) <= 21_001_232e6:
        spaced = column.texts.str.replace(r"(\d{8})(\d\d)(\d\d)", r"\1 \2:\3:", regex=True)
        return _written(replace(column, texts=spaced), "ymd")
    if 32_874 <= np.nanmin(values) <= np.nanmax(values) <= 73_051:  # The years 1990 to 2099.
        return column.cells(np.round((values - _SPREADSHEET_EPOCH) * DAY, 3))
    for unit in (1, 1e3, 1e6, 1e9):
        if 3e8 <= typical / unit < 5e9:
            column.refuse((values < 0) | (values / unit >= 5e9), _CAUSE)
            return column.cells(np.round(values / unit, 6))
    return None


def _written(column: Column, date_order: str | None) -> Array:
    """However many times there are, they have few days and few clocks. Each is read once."""
    (day, days), (clock, clocks) = _days_and_clocks(column.texts)
    since_midnight, rests = _clocks(clocks)
    if (rests != "").any():  # As in "Fri Mar 14 13:05 2025".
        whole = pd.Series(np.array(days, object)[day] + " " + rests.to_numpy(object)[clock])
        day, days = pd.factorize(whole)
    days = [re.sub(r"(?i)([\s,]|(?<=\d)T|\bat)+$", "", text[:100]).strip() for text in days]
    order = date_order or _date_order(column, days, day)
    midnights = np.full(len(days), np.nan)
    for index, text in enumerate(days):
        midnights[index] = _midnight(text, order)
        if np.isnan(midnights[index]) and text.lower() not in MISSING:
            break
    values = midnights[day]
    values += since_midnight[clock]
    column.refuse_unread(values, _CAUSE)
    return column.cells(values)


def _days_and_clocks(texts: "pd.Series[str]") -> list[tuple[Array, Any]]:
    """Cut each text two bytes before its first colon. Each side is (codes, distinct texts)."""
    halves = []
    for chunk in pa.chunked_array(pa.array(texts)).chunks:
        _, offsets, content = chunk.buffers()
        starts = np.frombuffer(offsets, np.int64)[chunk.offset :][: len(chunk) + 1]
        colon = pc.find_substring(chunk, ":").to_numpy()
        cuts = np.repeat(starts.astype(np.int32), 2)[:-1]
        cuts[1::2] = np.where(colon < 2, starts[1:], starts[:-1] + colon - 2)
        buffers = [None, pa.py_buffer(cuts), content]  # The same bytes, as twice as many texts.
        halves.append(pa.Array.from_buffers(pa.binary(), 2 * len(chunk), buffers))
    encoded = pa.chunked_array(halves, pa.binary()).dictionary_encode().chunks
    sides, distinct = [], encoded[-1].dictionary
    for side in (0, 1):
        codes = np.concatenate([chunk.indices.to_numpy()[side::2] for chunk in encoded])
        used = np.zeros(len(distinct), bool)
        used[codes] = True
        # A cut may fall within the narrow space that some systems put before the hour.
        found = [text.decode(errors="ignore") for text in distinct.filter(used).tolist()]
        sides.append(((np.cumsum(used, dtype=np.int32) - 1)[codes], found))
    return sides


def _clocks(texts: list[str]) -> tuple[Array, "pd.Series[str]"]:
    """Seconds since midnight UTC, and any text that follows the clock."""
    found = pc.extract_regex(pa.array([text or "0:00" for text in texts], pa.string()), _CLOCK)
    part = {
        key.name: pd.Series(pc.struct_field(found, key.name), dtype="str").fillna("")
        for key in found.type
    }
    hour, minute, second, hours, minutes = (
        as_numbers(part[key]) for key in ("hour", "minute", "second", "hours", "minutes")
    )
    second, offset = np.nan_to_num(second), np.nan_to_num(60 * hours + np.nan_to_num(minutes))
    hour = np.where(part["half"] != "", hour % 12 + 12 * part["half"].isin(["p", "P"]), hour)
    values = 3600 * hour + 60 * minute + second - np.where(part["sign"] == "-", -60, 60) * offset
    values[(hour > 24) | (minute > 59) | (second >= 61)] = np.nan
    return values, part["rest"]


def _date_order(column: Column, days: list[str], codes: Array) -> str:
    """One date such as 31/03/2025 settles a whole column. Dates with dots start with the day."""
    found = [_NUMERIC_DAY.fullmatch(day) for day in days]
    dates = [(int(date[1]), date[2], int(date[3])) for date in found if date]
    short = [(int(d[1]), int(d[4])) for d in found if d and d[2] != "." and len(d[4]) == 2]
    if short and np.ptp(short, axis=0)[0] <= _USUAL_YEARS < np.ptp(short, axis=0)[1]:
        column.refuse(
            np.array([date is not None for date in found])[codes],
            "may start with the year; give --date-order ymd, dmy or mdy",
        )
    if any(first > 12 or mark == "." for first, mark, _ in dates):
        return "dmy"
    if not any(second > 12 for _, _, second in dates):
        unclear = np.array([date is not None and int(date[1]) != int(date[3]) for date in found])
        column.refuse(
            unclear[codes], "may start with the day or the month; give --date-order dmy or mdy"
        )
    return "mdy"


def _midnight(day: str, order: str) -> float:
    try:
        if date := _NUMERIC_DAY.fullmatch(day):
            part = dict(zip(order, map(int, date.group(1, 3, 4)), strict=True))
            century = 0 if part["y"] > 99 else 2000 if part["y"] < 70 else 1900
            moment = datetime(century + part["y"], part["m"], part["d"])
        else:  # Two defaults reveal a part that the text leaves out.
            moment = _parse(day, default=datetime(2000, 1, 1), ignoretz=True)
            if moment != _parse(day, default=datetime(2004, 3, 3), ignoretz=True):
                return np.nan
    except (ValueError, OverflowError):
        return np.nan
    return (moment - _EPOCH).total_seconds()
