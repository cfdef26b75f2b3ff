"""Dates and times as people write them, to seconds since 1970. Without a zone, a time is UTC."""

import re
from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from fedtutor_client.data.cells import MISSING, Column, as_numbers
from fedtutor_common.arrays import Array

DAY = 86_400
_EPOCH = datetime(1970, 1, 1)
_SPREADSHEET_EPOCH = 25_569
_CAUSE = "is not a date; write it as 2025-03-31 14:05, or do without times by --column time="
_CLOCK = (
    r"(?i)^(?P<day>.*?)(?:[\pZ,T]+|^)(?:at )?(?P<hour>\d\d?):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d(?:[.,]\d+)?))?\pZ*(?:(?P<half>[ap])\.?m\b\.?)?\pZ*(?:Z|[A-Z]{2}?[A-Z]?[TC]\b)?"
    r"\pZ*(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?\b)?(?P<rest>.*)$"
)
_NUMERIC_DAY = re.compile(r"(\d\d?)([./-]) ?(\d\d?)\2 ?(\d\d|\d{4})")


def seconds(column: Column, date_order: str | None) -> Array | None:
    """NaN where missing. None if the cells are numbers that cannot be dates."""
    column = replace(column, texts=column.texts.mask(column.texts.str.len() == 0))
    for zone in (None, "UTC"):
        try:
            pc.cast(pa.array(column.texts[:100]), pa.timestamp("us", zone))  # Failing is slow.
            stamps = pc.cast(pa.array(column.texts), pa.timestamp("us", zone))
        except pa.ArrowInvalid:
            continue
        return column.cells(np.array(pc.cast(stamps, pa.int64()), float) / 1e6)
    column = replace(column, texts=column.texts.fillna(""))
    if np.isnan(as_numbers(column.texts[:100])).all():
        return _written(column, date_order)
    values = as_numbers(column.texts)
    column.refuse_unread(values, _CAUSE)
    typical = np.nanmedian(values)
    if 19_700_101 <= np.nanmin(values) <= np.nanmax(values) <= 21_001_231:
        return _written(column, "ymd")
    if 32_874 <= np.nanmin(values) <= np.nanmax(values) <= 73_051:  # The years 1990 to 2099.
        return column.cells(np.round((values - _SPREADSHEET_EPOCH) * DAY, 3))
    for unit in (1, 1e3, 1e6, 1e9):
        if 3e8 <= typical / unit < 5e9:
            return column.cells(np.round(values / unit, 6))
    return None


def _written(column: Column, date_order: str | None) -> Array:
    """Clocks are read all at once. Days are few, so each can go to dateutil."""
    found = pc.extract_regex(pa.array(column.texts), _CLOCK)
    part = {
        key.name: pd.Series(pc.struct_field(found, key.name), dtype="str") for key in found.type
    }

    def number(key: str) -> Array:
        codes, texts = pd.factorize(part[key].fillna(""))
        values: Array = np.nan_to_num(as_numbers(pd.Series(texts)))[codes]
        return values

    hour, minute, second, half = number("hour"), number("minute"), number("second"), part["half"]
    hour = np.where(half.str.len() > 0, hour % 12 + 12 * half.isin(["p", "P"]), hour)
    offset = np.where(part["sign"] == "-", -60, 60) * (60 * number("hours") + number("minutes"))
    codes, days = pd.factorize((part["day"] + " " + part["rest"]).fillna(column.texts).str.strip())
    order = date_order or _date_order(column, days.tolist(), codes)
    values = np.full(len(days), np.nan)
    for index, day in enumerate(days.tolist()):
        values[index] = _midnight(day, order)
        if np.isnan(values[index]) and day.lower() not in MISSING:
            break
    values = values[codes] + 3600 * hour + 60 * minute + second - offset
    values[(hour > 24) | (minute > 59) | (second >= 61)] = np.nan
    column.refuse_unread(values, _CAUSE)
    return column.cells(values)


def _date_order(column: Column, days: list[str], codes: Array) -> str:
    """One date such as 31/03/2025 settles a whole column. Dates with dots start with the day."""
    found = [_NUMERIC_DAY.fullmatch(day) for day in days]
    dates = [(int(date[1]), date[2], int(date[3])) for date in found if date]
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
            moment = parser.parse(day, default=datetime(2000, 1, 1), ignoretz=True)
            if moment != parser.parse(day, default=datetime(2004, 3, 3), ignoretz=True):
                return np.nan
    except (ValueError, OverflowError):
        return np.nan
    return (moment - _EPOCH).total_seconds()
