"""The specifications of `dkt` and the models that add code to it."""

from dataclasses import replace
from typing import Any, Literal

from pydantic import Field

from fedtutor_common.settings.models import ModelSpec, Options, PrivacyRecipe


class TracingOptions(Options):
    hidden_size: int = Field(default=64, ge=1, le=2048)
    """Of the LSTM, and of the embedding of an answer."""
    dropout: float = Field(default=0.3, ge=0, lt=1)
    steps: int = Field(default=64, ge=1)
    """A site cuts an epoch into about this many batches, of 256 to `batch_size` answers."""

    code_size: int = Field(default=16, ge=1, le=1024)
    """Of each embedding of a token, node, path or subtree."""
    buckets: int = Field(default=2048, ge=1, le=2**20)
    """Rows in the hashed table of terms, paths or subtrees."""
    max_pieces: int = Field(default=100, ge=1, le=2048)
    """Paths or subtrees kept of one program."""
    path_length: int = Field(default=8, ge=3, le=16)
    """Nodes in a path, both leaves counted."""
    subtree_depth: int = Field(default=3, ge=1, le=8)
    parser: Literal["srcml", "tree-sitter"] = "srcml"
    """Used by `srcml-dkt` alone."""


_DEFAULTS = {
    "rounds": 30,
    "patience": 6,
    "strategy": "fedavgm",
    "server_momentum": 0.6,
    "batch_size": 4096,
    "learning_rate": 0.005,
    "weight_decay": 0.1,
    # A round moves a weight by about 0.01, so at the authors' rate of 1 the blend hardly changes.
    "fedala_rate": 100.0,
}

DKT = ModelSpec(
    name="dkt",
    implementation="fedtutor_client.models.dkt:Dkt",
    options=TracingOptions,
    table="tracing",
    defaults=_DEFAULTS,
    privacy=PrivacyRecipe(clip=0.1, learning_rate=6.0, full_weight=200, drift=0.6),
)


def _with_code(name: str, implementation: str, **defaults: Any) -> ModelSpec:
    return replace(
        DKT,
        name=name,
        implementation=f"fedtutor_client.models.{implementation}",
        defaults=_DEFAULTS | defaults,
        needs_code=True,
        privacy=None,
    )


TFIDF_DKT = _with_code("tfidf-dkt", "tfidf_dkt:TfidfDkt")
CODE_DKT = _with_code("code-dkt", "code_dkt:CodeDkt")
SANN_DKT = _with_code("sann-dkt", "sann_dkt:SannDkt", pretrain_rounds=5)
SRCML_DKT = _with_code("srcml-dkt", "code_dkt:SrcmlDkt")
