"""The `[tutor]` table of a run's settings."""

from typing import Any

from pydantic import Field

from fedtutor_common.schema import Schema


class TutorSettings(Schema):
    hidden_size: int = Field(default=64, ge=1, le=2048)


DEFAULTS: dict[str, dict[str, Any]] = {
    "tutor": {},
}
