"""Token n-grams, leaf-to-leaf paths and subtrees, worked out for many programs at once."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fedtutor_client.code.labels import label_id
from fedtutor_client.code.programs import Forest, Programs
from fedtutor_client.code.ragged import Ragged, spans
from fedtutor_common.protocol.arrays import Array

PATH_WIDTH = 2
"""The two branches under a path's top are at most this many siblings apart."""
BRANCH_LEAVES = 16
"""A branch joins paths with only its nearest leaves, so a wide tree costs no more than a deep."""

_IMPLIED = [
    label_id(token)
    for token in "( ) [ ] { } , ; . : if elif else for while do return switch case def".split()  # noqa: SIM905
]
"""Tokens that only repeat what their parent says. An abstract syntax tree leaves them out."""


@dataclass(frozen=True)
class Pieces:
    """Programs as sets of paths or subtrees. A piece that several programs share is listed once."""

    of_program: Ragged
    """Indices of pieces."""
    hashes: Array
    """[pieces]"""
    labels: Ragged
    """For each piece: a path's two leaves, or every node of a subtree."""


def token_counts(programs: Programs, *, buckets: int) -> tuple[Ragged, Ragged]:
    """Each program's buckets of tokens and of pairs of tokens, and how often each occurs."""
    terms, counts = [], []
    for forest in programs.forests():
        program, token = forest.program[forest.is_leaf], forest.label[forest.is_leaf]
        single = _mix(0, token)
        paired = program[1:] == program[:-1]
        hashes = np.r_[single, _mix(single[:-1], token[1:])[paired]]
        keys = np.r_[program, program[1:][paired]] * buckets + (hashes % buckets).astype(np.int64)
        keys, times = np.unique(keys, return_counts=True)
        owners, bucket = np.divmod(keys, buckets)
        terms.append(Ragged.grouped(owners, bucket.astype(np.int32), forest.programs))
        counts.append(Ragged(terms[-1].lengths, times.astype(np.float32)))
    return Ragged.joined(terms), Ragged.joined(counts)


def paths(programs: Programs, *, length: int, most: int) -> Pieces:
    """Paths of at most `length` nodes, both leaves counted (code2vec; Alon et al., 2019)."""
    return _merged(_paths(_Syntax.of(forest), length, most) for forest in programs.forests())


def subtrees(programs: Programs, *, depth: int, most: int) -> Pieces:
    """The top `depth` levels of the subtree under each inner node."""
    return _merged(_subtrees(_Syntax.of(forest), depth, most) for forest in programs.forests())


class _Syntax(Forest):
    """A forest without its implied tokens."""

    @classmethod
    def of(cls, forest: Forest) -> "_Syntax":
        keep = ~(forest.is_leaf & np.isin(forest.label, _IMPLIED))
        renumbered = np.r_[np.cumsum(keep) - 1, -1]
        parent = renumbered[forest.parent[keep]]
        return cls(forest.programs, forest.program[keep], forest.label[keep], parent)

    @cached_property
    def children(self) -> Array:
        """Every node but the roots, with siblings adjacent and in order."""
        return np.argsort(self.parent, kind="stable")[np.count_nonzero(self.parent < 0) :]


def _paths(tree: _Syntax, length: int, most: int) -> Pieces:
    # Half a path climbs from a leaf to a branch: a child of the path's top.
    leaf = node = np.flatnonzero(tree.is_leaf)
    trail = np.zeros(len(leaf), np.uint64)
    climbs = []
    for nodes in range(1, length - 1):
        alive = tree.parent[node] >= 0
        leaf, node = leaf[alive], node[alive]
        trail = _mix(trail[alive], tree.label[node])
        climbs.append((node, tree.label[leaf], trail, np.full(len(node), nodes)))
        node = tree.parent[node]
    branch, end, trail, size = map(np.concatenate, zip(*climbs, strict=True))
    order = np.argsort(branch, kind="stable")
    order = order[_ranks(branch[order]) < BRANCH_LEAVES]
    branch, end, trail, size = branch[order], end[order], trail[order], size[order]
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
        rights.append(spans(starts[other], partners))
    left, right = np.concatenate(lefts), np.concatenate(rights)

    hashes = _mix(_mix(trail, tree.label[tree.parent[branch]])[left], trail[right])
    of_program, first = _sampled(tree, tree.program[branch][left], hashes, most)
    ends = np.c_[end[left[first]], end[right[first]]]
    return Pieces(of_program, hashes[first], Ragged(np.full(len(first), 2), ends.ravel()))


def _subtrees(tree: _Syntax, depth: int, most: int) -> Pieces:
    children, parents = tree.children, tree.parent[tree.children]
    places = _ranks(parents)
    hashes = _mix(0, tree.label)
    for _ in range(depth - 1):
        below = np.zeros(len(hashes), np.uint64)
        np.add.at(below, parents, _mix(hashes[children], places))
        hashes = _mix(below, tree.label)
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
    return Pieces(of_program, hashes[inner[first]], labels)


def _sampled(tree: Forest, program: Array, hashes: Array, most: int) -> tuple[Ragged, Array]:
    """Each program's `most` distinct pieces of least hash, and where each kept piece occurs.

    The sample covers the whole program, and a small edit changes little of it.
    """
    piece, distinct = pd.factorize(hashes, sort=True)
    occurrence = np.empty(len(distinct), np.int64)
    occurrence[piece] = np.arange(len(piece))
    keys = np.sort(program << 32 | piece)
    keys = keys[np.diff(keys, prepend=-1) > 0]
    keys = keys[_ranks(keys >> 32) < most]
    index, kept = pd.factorize(keys & 0xFFFF_FFFF)
    return Ragged.grouped(keys >> 32, index.astype(np.int32), tree.programs), occurrence[kept]


def _merged(found: Iterable[Pieces]) -> Pieces:
    parts = list(found)
    index, hashes = pd.factorize(np.concatenate([part.hashes for part in parts]))
    occurrence = np.empty(len(hashes), np.int64)
    occurrence[index] = np.arange(len(index))
    indices = np.split(index.astype(np.int32), np.cumsum([len(p.hashes) for p in parts])[:-1])
    of_program = Ragged.joined(
        Ragged(part.of_program.lengths, own[part.of_program.values])
        for part, own in zip(parts, indices, strict=True)
    )
    return Pieces(of_program, hashes, Ragged.joined(p.labels for p in parts).take(occurrence))


def _ranks(groups: Array) -> Array:
    """Each element's place within its run of the sorted, non-negative `groups`."""
    places = np.arange(len(groups))
    return places - np.maximum.accumulate(np.where(np.diff(groups, prepend=-1), places, 0))


def _mix(state: Array | int, value: Array) -> Array:
    """A 64-bit hash of the pair, the same on every machine (splitmix64's finaliser)."""
    mixed: Array = state * np.uint64(0x9E3779B97F4A7C15) + value.astype(np.uint64) + np.uint64(1)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed
