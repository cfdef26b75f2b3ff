"""The specification of `tutor`, the default model."""

from pydantic import Field

from fedtutor_common.settings.models import ModelSpec, Options, PrivacyRecipe


class TutorOptions(Options):
    hidden_size: int = Field(default=64, ge=1, le=2048)
    steps: int = Field(default=20, ge=1)
    """A site cuts an epoch into this many batches, of 256 to `batch_size` answers."""


class LegacyTutorOptions(TutorOptions):
    hidden_size: int = Field(default=96, ge=1, le=2048)
    memory_size: int = Field(default=32, ge=1, le=1024)


TUTOR = ModelSpec(
    name="tutor",
    implementation="fedtutor_client.models.tutor:Tutor",
    version=4,
    options=TutorOptions,
    defaults={
        "rounds": 30,
        "patience": 10,
        "strategy": "fedavgm",
        "server_momentum": 0.8,
        "nesterov": True,
        "batch_size": 4096,
        "learning_rate": 0.007,
        "anneal": True,
        "weight_decay": 0.12,
        "personalize": "auto",
        "finetune_epochs": 8,
    },
    counts_own_ids=True,
    privacy=PrivacyRecipe(clip=0.15, learning_rate=3.0, full_weight=600, drift=0.6, counts_share=3),
    legacy=ModelSpec(
        name="tutor",
        implementation="fedtutor_client.models.legacy_tutor:LegacyTutor",
        version=2,
        options=LegacyTutorOptions,
    ),
)
