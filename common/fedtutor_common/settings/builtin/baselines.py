"""The specifications of the usual baselines: `elo`, `bkt` and `simplekt`."""

from pydantic import Field

from fedtutor_common.settings.models import ModelSpec, Options


class BaselineOptions(Options):
    steps: int = Field(default=8, ge=1)
    """A site cuts an epoch into about this many batches, of 256 to `batch_size` answers."""


class EloOptions(BaselineOptions):
    student_step: float = Field(default=0.4, ge=0)
    skill_step: float = Field(default=0.3, ge=0)
    slowing: float = Field(default=0.06, ge=0)
    """A rating that has had n updates moves by its step over `1 + slowing * n`."""


class BktOptions(BaselineOptions):
    forgets: bool = False
    """Whether a student can lose a skill that they knew."""


class SimpleKtOptions(BaselineOptions):
    steps: int = Field(default=64, ge=1)
    heads: int = Field(default=4, ge=1, le=32)
    head_size: int = Field(default=16, ge=1, le=256)
    dropout: float = Field(default=0.2, ge=0, lt=1)


ELO = ModelSpec(
    name="elo",
    implementation="fedtutor_client.models.elo:Elo",
    options=EloOptions,
    defaults={
        "rounds": 20,
        "patience": 4,
        "strategy": "fedavgm",
        "server_momentum": 0.5,
        "batch_size": 32_768,
        "learning_rate": 0.03,
        "weight_decay": 0.3,
    },
)

BKT = ModelSpec(
    name="bkt",
    implementation="fedtutor_client.models.bkt:Bkt",
    options=BktOptions,
    defaults={
        "rounds": 8,
        "patience": 4,
        "strategy": "fedavgm",
        "server_momentum": 0.5,
        "batch_size": 32_768,
        "learning_rate": 0.07,
        "anneal": True,
    },
)

SIMPLEKT = ModelSpec(
    name="simplekt",
    implementation="fedtutor_client.models.simplekt:SimpleKt",
    options=SimpleKtOptions,
    defaults={
        "rounds": 30,
        "patience": 6,
        "strategy": "fedavgm",
        "server_momentum": 0.6,
        "batch_size": 4096,
        "learning_rate": 0.003,
        "weight_decay": 0.1,
    },
)
