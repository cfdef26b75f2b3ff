"""The `[recommender]` table of a run's settings."""

from typing import Any

from pydantic import Field

from fedtutor_common.schema import Schema


class RecommenderSettings(Schema):
    min_student_answers: int = Field(default=50, ge=1)
    min_skill_answers: int = Field(default=100, ge=1)
    mastery_rate: float = Field(default=0.7, gt=0, le=1)
    """A (student, skill) pair is a success from this share of right answers up."""
    student_penalty: float = Field(default=30.0, ge=0)
    """Weight of a student's squared embedding in the loss of each of their pairs."""


DEFAULTS: dict[str, dict[str, Any]] = {
    "recommender": {"rounds": 20, "batch_size": 256, "learning_rate": 0.01},
}
