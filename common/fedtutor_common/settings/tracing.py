"""The `[tracing]` table of a run's settings, for `dkt` and the models that add code to it."""

from typing import Any, Literal

from pydantic import Field

from fedtutor_common.schema import Schema


class TracingSettings(Schema):
    hidden_size: int = Field(default=128, ge=1, le=2048)
    parser: Literal["srcml", "tree-sitter"] = "srcml"


DEFAULTS: dict[str, dict[str, Any]] = {
    "dkt": {"batch_size": 1024},
}
