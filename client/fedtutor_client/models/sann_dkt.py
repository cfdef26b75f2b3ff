"""SANN-DKT: DKT over the code vectors of a subtree attention network (Hoq et al., 2023).

    v = tanh(W [sum of the subtree's node embeddings; the subtree's own embedding])
    z = sum of v, weighted by a softmax over the program's subtrees of u . v

The pretraining rounds teach this encoder whether a program is correct, and then it is frozen.
Without such rounds it trains with the LSTM.
"""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor, nn

from fedtutor_client.code.features import TreeFragments, subtrees
from fedtutor_client.code.pooling import attention_pool, sum_pool
from fedtutor_client.code.programs import ParsedPrograms
from fedtutor_client.code.ragged import Ragged
from fedtutor_client.data.records import Records
from fedtutor_client.models.dkt import NODE_ROWS, AttemptFeatures, DktWithCode, small_embedding
from fedtutor_client.models.sequences import SequenceBatch
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.settings.run import RunSettings


class SannDkt(DktWithCode[TreeFragments]):
    def __init__(self, settings: RunSettings, catalogue: Catalogue, students: Sequence[str]):
        super().__init__(settings, catalogue, students)
        sizes = self.options
        self.nodes = small_embedding(NODE_ROWS, sizes.code_size)
        self.subtrees = small_embedding(sizes.buckets, sizes.code_size)
        self.fuse = nn.Linear(self.code_width, self.code_width, bias=False)
        self.score = nn.Linear(self.code_width, 1, bias=False)
        self.classifier = nn.Linear(self.code_width, 1)

    @property
    def code_width(self) -> int:
        return 2 * self.options.code_size

    def parse(self, records: Records, cache: Path | None) -> ParsedPrograms:
        return super().parse(records, cache).without_broken_trees()

    def represent(self, programs: ParsedPrograms) -> TreeFragments:
        sizes = self.options
        return subtrees(programs, depth=sizes.subtree_depth, most=sizes.max_pieces)

    def loss(self, batch: SequenceBatch[AttemptFeatures[TreeFragments]]) -> Tensor:
        if not self.pretraining:
            return super().loss(batch)
        vectors = self._encode(batch.features, batch.rows)
        logits = self.classifier(self.dropout(vectors))[:, 0]
        parsed = vectors.detach().ne(0).any(1).float()
        return nn.functional.binary_cross_entropy_with_logits(logits, batch.labels, weight=parsed)

    def code_vectors(self, features: AttemptFeatures[TreeFragments], rows: Array) -> Tensor:
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.settings.pretrain_rounds):
            return self._encode(features, rows)

    def _encode(self, features: AttemptFeatures[TreeFragments], rows: Array) -> Tensor:
        pieces = features.code
        lists = pieces.of_program.take(features.records.program[rows])
        subtree, distinct = pd.factorize(lists.values)
        labels = pieces.labels.take(distinct)
        nodes = sum_pool(self.nodes.weight, Ragged(labels.lengths, labels.values % NODE_ROWS))
        whole = self.subtrees(self.bucket(pieces.hashes[distinct]))
        vectors = self.fuse(torch.cat([nodes, whole], 1)).tanh()
        return attention_pool(vectors, self.score(vectors), Ragged(lists.lengths, subtree))
