"""The `[tutor]` table of a run's settings."""

from typing import Any

from pydantic import Field

from fedtutor_common.schema import Schema


class TutorSettings(Schema):
    hidden_size: int = Field(default=64, ge=1, le=2048)
    steps: int = Field(default=32, ge=1)
    """A site cuts an epoch into this many batches, of 256 to `batch_size` answers."""


DEFAULTS: dict[str, dict[str, Any]] = {
    "tutor": {
        "rounds": 30,
        "patience": 10,
        "strategy": "fedavgm",
        "server_momentum": 0.8,
        "nesterov": True,
        "batch_size": 4096,
        "learning_rate": 0.01,
        "anneal": True,
        "weight_decay": 0.12,
        "personalize": "auto",
        "finetune_epochs": 8,
    },
}
