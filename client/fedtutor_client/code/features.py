"""Token n-grams, leaf-to-leaf paths and subtrees, worked out for many programs at once."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fedtutor_client.code.labels import label_id
from fedtutor_client.code.programs import Forest, ParsedPrograms
from fedtutor_client.code.ragged import Ragged, concatenated_ranges
from fedtutor_common.protocol.arrays import Array

PATH_WIDTH = 2
"""The two children through which a path passes its top node are at most this many siblings
apart."""
BRANCH_LEAVES = 16
"""Under each child of a path's top node, only this many of the nearest leaves are used. So a wide
tree costs no more than a deep one."""

_IMPLIED = [
    label_id(token)
    for token in "( ) [ ] { } , ; . : if elif else for while do return switch case def".split()  # noqa: SIM905
]
"""Tokens that their parent node already implies. An abstract syntax tree leaves them out."""


@dataclass(frozen=True)
class TreeFragments:
    """Programs as sets of pieces, where a piece is a path or a subtree. A piece that several
    programs share is stored once."""

    of_program: Ragged
    """For each program, the indices of its pieces."""
    hashes: Array
    """[pieces] the hash that identifies each piece."""
    labels: Ragged
    """For each piece, the labels of a path's two leaves, or of every node of a subtree."""


def token_counts(programs: ParsedPrograms, *, buckets: int) -> tuple[Ragged, Ragged]:
    """Hash each program's tokens and pairs of adjacent tokens into `buckets` buckets.

    Returns, for each program, the buckets that occur and how often each occurs.
    """
    terms, counts = [], []
    for forest in programs.forests():
        program, token = forest.program[forest.is_leaf], forest.label[forest.is_leaf]
        single = _hash_pair(0, token)
        paired = program[1:] == program[:-1]
        hashes = np.r_[single, _hash_pair(single[:-1], token[1:])[paired]]
        keys = np.r_[program, program[1:][paired]] * buckets + (hashes % buckets).astype(np.int64)
        keys, times = np.unique(keys, return_counts=True)
        owners, bucket = np.divmod(keys, buckets)
        terms.append(Ragged.grouped(owners, bucket.astype(np.int32), forest.programs))
        counts.append(Ragged(terms[-1].lengths, times.astype(np.float32)))
    return Ragged.joined(terms), Ragged.joined(counts)


def paths(programs: ParsedPrograms, *, length: int, most: int) -> TreeFragments:
    """Return each program's leaf-to-leaf paths (code2vec; Alon et al., 2019).

    Args:
        programs: The parsed programs.
        length: The most nodes in a path, counting both leaves.
        most: The most distinct paths that are kept for one program.
    """
    return _merged(
        _paths(_AbstractForest.of(forest), length, most) for forest in programs.forests()
    )


def subtrees(programs: ParsedPrograms, *, depth: int, most: int) -> TreeFragments:
    """Return the subtree under each inner node of each program.

    Args:
        programs: The parsed programs.
        depth: How many levels at the top of each subtree are kept.
        most: The most distinct subtrees that are kept for one program.
    """
    return _merged(
        _subtrees(_AbstractForest.of(forest), depth, most) for forest in programs.forests()
    )


class _AbstractForest(Forest):
    """A forest of abstract syntax trees: the tokens in `_IMPLIED` are removed."""

    @classmethod
    def of(cls, forest: Forest) -> "_AbstractForest":
        keep = ~(forest.is_leaf & np.isin(forest.label, _IMPLIED))
        renumbered = np.r_[np.cumsum(keep) - 1, -1]
        parent = renumbered[forest.parent[keep]]
        return cls(forest.programs, forest.program[keep], forest.label[keep], parent)

    @cached_property
    def children(self) -> Array:
        """Every node but the roots, with siblings adjacent and in order."""
        return np.argsort(self.parent, kind="stable")[np.count_nonzero(self.parent < 0) :]


def _paths(tree: _AbstractForest, length: int, most: int) -> TreeFragments:
    # Each half of a path goes from a leaf up to a branch, which is a child of the path's top node.
    leaf = node = np.flatnonzero(tree.is_leaf)
    half_hash = np.zeros(len(leaf), np.uint64)
    half_paths = []
    for nodes in range(1, length - 1):
        alive = tree.parent[node] >= 0
        leaf, node = leaf[alive], node[alive]
        half_hash = _hash_pair(half_hash[alive], tree.label[node])
        half_paths.append((node, tree.label[leaf], half_hash, np.full(len(node), nodes)))
        node = tree.parent[node]
    branch, end, half_hash, size = map(np.concatenate, zip(*half_paths, strict=True))
    order = np.argsort(branch, kind="stable")
    order = order[_ranks(branch[order]) < BRANCH_LEAVES]
    branch, end, half_hash, size = branch[order], end[order], half_hash[order], size[order]
    # A branch's halves are in order of size, so those that fit a path are the first few.
    counts = np.bincount(branch * length + size, minlength=len(tree.label) * length)
    fitting = counts.reshape(-1, length).cumsum(1)
    starts = np.cumsum(fitting[:, -1]) - fitting[:, -1]

    lefts, rights = [], []
    for apart in range(1, PATH_WIDTH + 1):
        near, far = tree.children[:-apart], tree.children[apart:]
        sibling = np.full(len(tree.label), -1)
        sibling[near] = np.where(tree.parent[near] == tree.parent[far], far, -1)
        half = np.flatnonzero(sibling[branch] >= 0)
        other = sibling[branch[half]]
        partners = fitting[other, length - 1 - size[half]]
        lefts.append(np.repeat(half, partners))
        rights.append(concatenated_ranges(starts[other], partners))
    left, right = np.concatenate(lefts), np.concatenate(rights)

    hashes = _hash_pair(
        _hash_pair(half_hash, tree.label[tree.parent[branch]])[left], half_hash[right]
    )
    of_program, first = _sampled(tree, tree.program[branch][left], hashes, most)
    ends = np.c_[end[left[first]], end[right[first]]]
    return TreeFragments(of_program, hashes[first], Ragged(np.full(len(first), 2), ends.ravel()))


def _subtrees(tree: _AbstractForest, depth: int, most: int) -> TreeFragments:
    children, parents = tree.children, tree.parent[tree.children]
    places = _ranks(parents)
    hashes = _hash_pair(0, tree.label)
    for _ in range(depth - 1):
        below = np.zeros(len(hashes), np.uint64)
        np.add.at(below, parents, _hash_pair(hashes[children], places))
        hashes = _hash_pair(below, tree.label)
    inner = np.flatnonzero(~tree.is_leaf)
    of_program, first = _sampled(tree, tree.program[inner], hashes[inner], most)

    families = Ragged.grouped(parents, children, len(tree.label))
    levels = [(np.arange(len(first)), inner[first])]
    for _ in range(depth - 1):
        piece, node = levels[-1]
        family = families.take(node)
        levels.append((np.repeat(piece, family.lengths), family.values))
    piece, node = map(np.concatenate, zip(*levels, strict=True))
    order = np.argsort(piece, kind="stable")
    labels = Ragged.grouped(piece[order], tree.label[node[order]], len(first))
    return TreeFragments(of_program, hashes[inner[first]], labels)


def _sampled(tree: Forest, program: Array, hashes: Array, most: int) -> tuple[Ragged, Array]:
    """Keep each program's `most` distinct pieces with the smallest hashes.

    Returns each program's kept pieces, and for each kept piece one index into `hashes`. Sampling by
    hash covers the whole program, and a small edit changes little of the sample.
    """
    piece, distinct = pd.factorize(hashes, sort=True)
    occurrence = np.empty(len(distinct), np.int64)
    occurrence[piece] = np.arange(len(piece))
    keys = np.sort(program << 32 | piece)
    keys = keys[np.diff(keys, prepend=-1) > 0]
    keys = keys[_ranks(keys >> 32) < most]
    index, kept = pd.factorize(keys & 0xFFFF_FFFF)
    return Ragged.grouped(keys >> 32, index.astype(np.int32), tree.programs), occurrence[kept]


def _merged(found: Iterable[TreeFragments]) -> TreeFragments:
    parts = list(found)
    index, hashes = pd.factorize(np.concatenate([part.hashes for part in parts]))
    occurrence = np.empty(len(hashes), np.int64)
    occurrence[index] = np.arange(len(index))
    indices = np.split(index.astype(np.int32), np.cumsum([len(p.hashes) for p in parts])[:-1])
    of_program = Ragged.joined(
        Ragged(part.of_program.lengths, own[part.of_program.values])
        for part, own in zip(parts, indices, strict=True)
    )
    return TreeFragments(
        of_program, hashes, Ragged.joined(p.labels for p in parts).take(occurrence)
    )


def _ranks(groups: Array) -> Array:
    """Return each element's index among the equal elements of `groups`, which must be sorted and
    non-negative."""
    places = np.arange(len(groups))
    return places - np.maximum.accumulate(np.where(np.diff(groups, prepend=-1), places, 0))


def _hash_pair(state: Array | int, value: Array) -> Array:
    """A 64-bit hash of the pair, the same on every machine (splitmix64's finaliser)."""
    mixed: Array = state * np.uint64(0x9E3779B97F4A7C15) + value.astype(np.uint64) + np.uint64(1)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed
