"""The specification of `recommender`."""

from pydantic import Field

from fedtutor_common.settings.models import ModelSpec, Options, PrivacyRecipe


class RecommenderOptions(Options):
    min_student_answers: int = Field(default=50, ge=1)
    min_skill_answers: int = Field(default=100, ge=1)
    mastery_rate: float = Field(default=0.7, gt=0, le=1)
    """A (student, skill) pair is a success from this share of right answers up."""
    student_penalty: float = Field(default=30.0, ge=0)
    """Weight of a student's squared embedding in the loss of each of their pairs."""


RECOMMENDER = ModelSpec(
    name="recommender",
    implementation="fedtutor_client.models.recommender:Recommender",
    options=RecommenderOptions,
    defaults={"rounds": 20, "batch_size": 256, "learning_rate": 0.01},
    predicts_mastery=True,
    stack="fedtutor.simulation.stacked_recommender:RecommenderStack",
    privacy=PrivacyRecipe(clip=0.2, learning_rate=3.0, full_weight=30, drift=0.4),
)
