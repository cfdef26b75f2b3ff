"""The `[tutor]` table of a run's settings."""

from typing import Any

from pydantic import Field

from fedtutor_common.schema import Schema


class TutorSettings(Schema):
    hidden_size: int = Field(default=64, ge=1, le=2048)
    steps: int = Field(default=48, ge=1)
    """A site cuts an epoch into this many batches, of at most `batch_size` answers."""


DEFAULTS: dict[str, dict[str, Any]] = {
    "tutor": {
        "rounds": 40,
        "patience": 5,
        "strategy": "fedavgm",
        "server_momentum": 0.5,
        "batch_size": 1024,
        "learning_rate": 0.003,
    },
}
