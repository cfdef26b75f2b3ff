"""The `[tracing]` table of a run's settings, for `dkt` and the models that add code to it."""

from typing import Any, Literal

from pydantic import Field

from fedtutor_common.schema import Schema


class TracingSettings(Schema):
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


_SHARED = {
    "rounds": 30,
    "patience": 6,
    "strategy": "fedavgm",
    "server_momentum": 0.6,
    "batch_size": 4096,
    "learning_rate": 0.005,
    "weight_decay": 0.1,
    # A round moves these weights by about 0.01, so at the authors' rate of 1, W stays all but 1.
    "fedala_rate": 100.0,
}

DEFAULTS: dict[str, dict[str, Any]] = {
    "dkt": _SHARED,
    "tfidf-dkt": _SHARED,
    "code-dkt": _SHARED,
    "sann-dkt": _SHARED | {"pretrain_rounds": 5},
    "srcml-dkt": _SHARED,
}
