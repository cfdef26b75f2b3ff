"""The base of everything that is validated: settings, messages and stored records."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from fedtutor_common.errors import InputError

SiteName = Annotated[str, StringConstraints(pattern=r"^\w[\w .'&()-]{0,62}$")]
Identifier = Annotated[str, StringConstraints(min_length=1, max_length=512)]


class Schema(BaseModel):
    """Frozen, and closed to keys that it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def checked(cls, values: object, source: str) -> Self:
        """Validate what a user wrote in `source`, with a one-line error."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(f"{source}: {cls._explain(error)}") from None

    @classmethod
    def from_toml(cls, path: Path) -> Self:
        return cls.checked(read_toml(path), str(path))

    @classmethod
    def _explain(cls, error: ValidationError) -> str:
        from difflib import get_close_matches

        first = error.errors()[0]
        key = ".".join(str(part) for part in first["loc"])
        cause = first["msg"].removeprefix("Value error, ")
        if first["type"] == "extra_forbidden":
            schema = cls.model_json_schema()
            tables = [schema, *schema.get("$defs", {}).values()]
            known = [name for table in tables for name in table.get("properties", ())]
            close = get_close_matches(str(first["loc"][-1]), known, n=1)
            hint = f"did you mean '{close[0]}'?" if close else "remove it."
            if close == [first["loc"][-1]]:
                hint = "move it under its own heading, or above the first if it has none."
            return f"unknown setting '{key}'; {hint}"
        if first["type"] == "missing":
            return f"'{key}' is missing."
        return f"{key} = {first['input']!r}: {cause}." if key else f"{cause}."


def overlay(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Merge nested dictionaries. A value in `over` wins, unless it is None."""
    merged = dict(under)
    for key, value in over.items():
        if isinstance(value, Mapping) and isinstance(merged.get(key, {}), Mapping):
            merged[key] = overlay(merged.get(key, {}), value)
        elif value is not None:
            merged[key] = value
    return merged


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from None
