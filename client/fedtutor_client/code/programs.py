"""Parses a site's programs. Every model that reads code gets its syntax trees from here."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path

import numpy as np

from fedtutor_client.code import cache as tree_cache
from fedtutor_client.code import listings, worker
from fedtutor_client.code.labels import RESERVED, SYNTAX_ERROR_ROOT, label_id
from fedtutor_client.code.parsers import LISTING
from fedtutor_client.code.ragged import Ragged
from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.arrays import Array

TREE_FORMAT_VERSION = 2
"""The version of the trees' format. Raise it whenever the trees change, so that old cached trees
are ignored."""
MAX_CHARACTERS = 64_000
PARSING_BATCH = 1_000
CHUNK_NODES = 100_000

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f]")


@dataclass(frozen=True)
class Forest:
    """The nodes of several programs' trees, concatenated, with each tree in preorder."""

    programs: int
    program: Array
    label: Array
    parent: Array
    """The index of each node's parent, or -1 for a root."""

    @cached_property
    def is_leaf(self) -> Array:
        return np.isin(np.arange(len(self.parent)), self.parent, invert=True, kind="table")


@dataclass(frozen=True)
class ParsedPrograms:
    trees: Sequence[bytes]
    """Each program's packed tree, which is empty if the program could not be parsed."""

    @cached_property
    def parsed(self) -> Array:
        return np.array([bool(tree) for tree in self.trees], bool)

    @cached_property
    def broken(self) -> Array:
        """Which programs have a tree in spite of a syntax error. Only tree-sitter can tell."""
        root = np.uint16(label_id(SYNTAX_ERROR_ROOT)).tobytes()
        return np.array([tree.startswith(root) for tree in self.trees], bool)

    @property
    def total_and_unparsed_counts(self) -> tuple[int, int]:
        """The number of programs, and the number that could not be parsed."""
        return len(self.trees), int((~self.parsed).sum())

    def without_broken_trees(self) -> "ParsedPrograms":
        """Return a copy in which every program with a syntax error counts as unparsed."""
        pairs = zip(self.trees, self.broken, strict=True)
        return ParsedPrograms([b"" if broken else tree for tree, broken in pairs])

    def forests(self) -> Iterator[Forest]:
        """Yield the trees in chunks, of which there is always at least one.

        Features are computed one chunk at a time, which bounds the memory.
        """
        sizes = np.array([len(tree) // 4 for tree in self.trees], np.int64)
        cuts = (np.flatnonzero(np.diff(np.cumsum(sizes) // CHUNK_NODES)) + 1).tolist()
        for start, end in zip([0, *cuts], [*cuts, len(sizes)], strict=True):
            packed = np.frombuffer(b"".join(self.trees[start:end]), np.uint16)
            label, back = packed.reshape(-1, 2).T
            parent = np.where(back, np.arange(len(back)) - back, -1)
            program = np.repeat(np.arange(end - start), sizes[start:end])
            yield Forest(end - start, program, label, parent)

    def tokens(self) -> Ragged:
        """Each program's normalised tokens in order, as uint16 hashes."""
        return Ragged.joined(
            Ragged.grouped(part.program[part.is_leaf], part.label[part.is_leaf], part.programs)
            for part in self.forests()
        )


def read_programs(
    texts: Sequence[str],
    language: str | None,
    *,
    parser: str = "tree-sitter",
    cache: Path | None = None,
) -> ParsedPrograms:
    """Parse programs into normalised syntax trees.

    Code that is empty, enormous, deeply nested, binary or in an unknown language gets an empty
    tree.

    Args:
        texts: The programs' source code.
        language: "c", "java" or "python".
        parser: "tree-sitter" or "srcml".
        cache: The folder in which trees are cached. By default, they are cached in memory.
    """
    if language not in RESERVED:
        return ParsedPrograms([b""] * len(texts))
    return ParsedPrograms(_packed(texts, language, parser, cache))


def read_listings(texts: Iterable[str], language: str | None) -> Iterator[listings.SourceListing]:
    """Return a listing of each program, truncated if it is long. A `language` of None means C."""
    starts = [text[: listings.MAX_LISTING_CHARACTERS] for text in texts]
    return map(listings.SourceListing.unpacked, _packed(starts, language or "c", LISTING, None))


def _packed(texts: Sequence[str], language: str, parser: str, cache: Path | None) -> list[bytes]:
    reader = _reader(parser, language)
    digests = [tree_cache.digest(text) for text in texts]
    trees = tree_cache.load(cache, reader, digests)
    new = [index for index, tree in enumerate(trees) if tree is None and _is_text(texts[index])]
    for start in range(0, len(new), PARSING_BATCH):
        batch = new[start : start + PARSING_BATCH]
        parsed = worker.parse([_plain(texts[index]) for index in batch], parser, language)
        for index, tree in zip(batch, parsed, strict=True):
            trees[index] = tree
        tree_cache.save(cache, reader, dict(zip((digests[i] for i in batch), parsed, strict=True)))
    return [tree or b"" for tree in trees]


@cache
def _reader(parser: str, language: str) -> str:
    if parser == "srcml" and language == "python":
        raise SiteError(Fault.NO_CODE, "srcML does not read Python; use --parser tree-sitter.")
    package = "srcml-caller" if parser == "srcml" else f"tree-sitter-{language}"
    try:
        form = LISTING if parser == LISTING else TREE_FORMAT_VERSION
        return f"{package} {metadata.version(package)} {language} {form}"
    except metadata.PackageNotFoundError:
        if parser != "srcml":
            raise
        raise SiteError(
            Fault.MISSING_EXTRA,
            "srcml-dkt needs srcML, which is GPL-3.0: run `pip install 'fedtutor[srcml]'`, "
            "or use --parser tree-sitter.",
        ) from None


def _is_text(text: str) -> bool:
    return len(text) <= MAX_CHARACTERS and len(_CONTROL.findall(text)) < len(text) / 20


def _plain(text: str) -> str:
    """Return `text` without the byte order mark, control characters and carriage returns that an
    editor may leave and a parser may reject."""
    lines = _CONTROL.sub(" ", text.removeprefix("\ufeff")).replace("\r\n", "\n").replace("\r", "\n")
    return lines.encode(errors="replace").decode() + "\n"
