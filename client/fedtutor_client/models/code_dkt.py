"""Code-DKT (Shi et al., 2022) and srcML-DKT (Pankiewicz et al., 2025): attention over paths.

    e = [node(first leaf); node(last leaf); path]
    a = softmax over the attempt's own paths of w . tanh(A e + B x + b)
    z = sum of a e

`x` embeds the attempt's skills and outcome. In a batch, `A e` is worked out once for each distinct
path, and a score once for each distinct (path, skills, outcome).
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from fedtutor_client.code.features import TreeFragments, paths
from fedtutor_client.code.pooling import attention_pool
from fedtutor_client.code.programs import ParsedPrograms, read_programs
from fedtutor_client.code.ragged import Ragged
from fedtutor_client.data.records import Records
from fedtutor_client.models.dkt import NODE_ROWS, AttemptFeatures, DktWithCode, small_embedding
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.settings.run import RunSettings


class CodeDkt(DktWithCode[TreeFragments]):
    def __init__(self, settings: RunSettings, catalogue: Catalogue, students: Sequence[str]):
        super().__init__(settings, catalogue, students)
        sizes = self.options
        self.nodes = small_embedding(NODE_ROWS, sizes.code_size)
        self.paths = small_embedding(sizes.buckets, sizes.code_size)
        self.path_key = nn.Linear(self.code_width, self.code_width, bias=False)
        self.answer_key = nn.Linear(sizes.hidden_size, self.code_width)
        self.score = nn.Linear(self.code_width, 1, bias=False)

    @property
    def code_width(self) -> int:
        return 3 * self.options.code_size

    def parse(self, records: Records, cache: Path | None) -> ParsedPrograms:
        return super().parse(records, cache).without_broken_trees()

    def represent(self, programs: ParsedPrograms) -> TreeFragments:
        sizes = self.options
        return paths(programs, length=sizes.path_length, most=sizes.max_pieces)

    def code_vectors(self, features: AttemptFeatures[TreeFragments], rows: Array) -> Tensor:
        records, pieces = features.records, features.code
        lists = pieces.of_program.take(records.program[rows])
        kinds = 2 * records.questions.skill_set[rows] + records.correct[rows]
        _, example, answer = np.unique(kinds, return_index=True, return_inverse=True)
        pair, pairs = pd.factorize(
            lists.values * np.int64(len(example)) + np.repeat(answer, lists.lengths)
        )
        piece_of_pair, answer_of_pair = np.divmod(pairs, len(example))
        path_of_pair, distinct = pd.factorize(piece_of_pair)

        leaves = pieces.labels.values.reshape(-1, 2)[distinct].astype(np.int64) % NODE_ROWS
        ends = self.nodes(self.tensor(leaves)).flatten(1)
        contexts = torch.cat([ends, self.paths(self.bucket(pieces.hashes[distinct]))], 1)
        answers = self.answer_key(self.answer_vectors(records, rows[example]))
        path = self.tensor(path_of_pair)
        keys = self.path_key(contexts).index_select(0, path)
        keys += answers.index_select(0, self.tensor(answer_of_pair))
        scores = self.score(keys.tanh_())
        return attention_pool(contexts.index_select(0, path), scores, Ragged(lists.lengths, pair))


class SrcmlDkt(CodeDkt):
    """Code-DKT that also reads programs with syntax errors."""

    def parse(self, records: Records, cache: Path | None) -> ParsedPrograms:
        parser = self.options.parser
        return read_programs(records.programs, records.language, parser=parser, cache=cache)
