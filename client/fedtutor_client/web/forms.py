"""The fields of a submitted HTML form."""

from collections import defaultdict
from urllib.parse import parse_qsl

from fastapi import Request

from fedtutor_common.errors import InputError

MOST_FORM_BYTES = 2**20
MOST_FIELDS = 5000


class Form:
    def __init__(self, body: bytes) -> None:
        self._fields = defaultdict[str, list[str]](list)
        try:
            pairs = parse_qsl(body.decode(), errors="strict", max_num_fields=MOST_FIELDS)
        except ValueError:
            raise InputError(
                f"A form must be in UTF-8, with up to {MOST_FIELDS:,} fields."
            ) from None
        for name, value in pairs:
            self._fields[name].append(value)

    @classmethod
    async def of(cls, request: Request) -> "Form":
        return cls(await request.body())

    def __getitem__(self, name: str) -> str:
        """Return the field's last value, or "" if the form has no such field."""
        return ["", *self._fields[name]][-1]

    def all(self, name: str) -> list[str]:
        return self._fields[name]
