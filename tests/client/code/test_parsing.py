import os
import re
import signal
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing
from importlib.util import find_spec
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtutor_client.code import cache, features, labels, programs, worker
from fedtutor_client.code.labels import label_id
from fedtutor_client.code.programs import read_programs
from fedtutor_common.errors import InputError, SiteError

SOURCES = {
    "java": """public int count(String TEXT, int[] VAR) { NOTE
        int SUM = 0;
        for (int i = 0; i < VAR.length; i++) { if (TEXT.charAt(i) == 'x') SUM += LONG; }
        System.out.println("WORDS");
        return Math.max(SUM, 1); }""",
    "c": """#include "WORDS.h"
        #define LIMIT LONG
        int main() { NOTE
        int SUM = 0, VAR; char TEXT[LONG];
        while (scanf("%d", &VAR) == 1) { SUM += VAR; TEXT[0] = 'x'; }
        printf("WORDS %d", SUM);
        return 0; }""",
    "python": """def count(TEXT, VAR):  NOTE
    SUM = LONG
    for i in range(len(VAR)):
        if TEXT[i] == f"WORDS {SUM}":
            SUM += VAR[i] // 2
    return SUM""",
}
needs_srcml = pytest.mark.skipif(not find_spec("srcml_caller"), reason="needs the srcml extra")
every_reader = pytest.mark.parametrize(
    ("language", "parser"),
    [
        *((language, "tree-sitter") for language in SOURCES),
        *(pytest.param(language, "srcml", marks=needs_srcml) for language in ("java", "c")),
    ],
)


def written(language, **words):
    text = SOURCES[language]
    for slot, word in ({"NOTE": "", "LONG": "1000"} | words).items():
        text = text.replace(slot, word)
    return text


@every_reader
def test_names_strings_comments_long_numbers_and_line_ends_leave_no_trace(language, parser):
    note = "# by me" if language == "python" else "/* by */ // me"
    plain = written(language)
    texts = [
        plain,
        written(language, TEXT="naïve", VAR="length", SUM="max", WORDS="my name", NOTE=note),
        written(language, LONG="20240117"),
        "\ufeff" + plain.replace("\n", "\r\n"),
        plain.replace("+=", "-="),
    ]
    parsed = read_programs(texts, language, parser=parser)
    assert parsed.parsed.all()
    assert not parsed.broken.any()
    assert [tree == parsed.trees[0] for tree in parsed.trees] == [True] * 4 + [False]


@every_reader
def test_nor_do_they_in_broken_code(language, parser):
    note = "# it's mine" if language == "python" else "// it's mine"
    spellings = (
        written(language),
        written(language, TEXT="t", VAR="v" * 40, SUM="max", WORDS="a b " * 9, NOTE=note),
    )
    first, second = (
        read_programs(
            [text[: cut.start()] + text[cut.end() :] for cut in re.finditer(r"[];:()=[]", text)],
            language,
            parser=parser,
        )
        for text in spellings
    )
    assert first.trees == second.trees
    assert len(set(first.trees)) > 10


def test_tokens_by_hand():
    text = 'int f(int max) { return Math.max(max, 12) + g("a", 1999) }'
    expected = """int <name> ( int <name> ) { return <name> . max ( <name> , 12 )
        + <name> ( <text> , <number> ) <missing> }"""
    parsed = read_programs(["", text], "java")
    assert parsed.tokens()[1].tolist() == [label_id(token) for token in expected.split()]
    assert (
        parsed.broken.tolist(),
        parsed.total_and_unparsed_counts,
        parsed.without_broken_trees().total_and_unparsed_counts,
    ) == (
        [False, True],
        (2, 1),
        (2, 2),
    )


@pytest.mark.slow
@given(st.text(min_size=1), st.sampled_from(["(", ";"]), st.sampled_from(list(SOURCES)))
def test_the_vocabulary_is_closed(token, following, language):
    label = labels.normalise(token, following, language)
    words = {labels.NAME, labels.NUMBER, labels.OTHER, *map(str, range(101))}
    words |= labels.RESERVED[language] | labels.LIBRARY[language]
    assert label in words or (label.isascii() and len(label) <= 4 and not label.isalpha())


def test_a_whole_class_and_a_bare_method_both_parse():
    method = written("java")
    parsed = read_programs(
        [method, f"import java.util.*; class A {{ {method} }}"], "java"
    ).without_broken_trees()
    bare, whole = (set(features.subtrees(parsed, depth=3, most=999).of_program[i]) for i in (0, 1))
    assert len(bare) > 10
    assert len(bare - whole) == 1  # The root.


@pytest.mark.slow
def test_features_are_the_same_in_another_process():
    script = """if True:
        from fedtutor_client.code import features, programs
        parsed = programs.read_programs(["x = y + 1"], "python")
        print(features.paths(parsed, length=8, most=99).hashes.tolist())"""
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    here = features.paths(read_programs(["x = y + 1"], "python"), length=8, most=99)
    assert printed.strip() == str(here.hashes.tolist()) != "[]"


def nested(parsed, program):
    """A program's abstract tree, as (label, children)."""
    [forest] = programs.ParsedPrograms([parsed.trees[program]]).forests()
    nodes = [(label, []) for label in forest.label.tolist()]
    for node, parent, is_leaf in zip(nodes, forest.parent, forest.is_leaf, strict=True):
        if parent >= 0 and not (is_leaf and node[0] in features._IMPLIED):
            nodes[parent][1].append(node)
    return nodes[0]


def slow_paths(node, length):
    def climbs(node):
        below = [climb for child in node[1] for climb in climbs(child)]
        return [(*climb, node[0]) for climb in below or [()]]

    found = {path for child in node[1] for path in slow_paths(child, length)}
    for (first, left), (second, right) in combinations(enumerate(node[1]), 2):
        if second - first <= features.PATH_WIDTH:
            ups, downs = (
                sorted(climbs(n), key=len)[: features.BRANCH_LEAVES] for n in (left, right)
            )
            found |= {(a, node[0], b) for a in ups for b in downs if len(a) + len(b) < length}
    return found


def slow_subtrees(node, depth):
    def top(node, levels):
        return node[0], tuple(top(child, levels - 1) for child in node[1] if levels > 1)

    below = {subtree for child in node[1] for subtree in slow_subtrees(child, depth)}
    return below | {top(node, depth)} if node[1] else below


def flat(subtree):
    return [subtree[0], *(label for child in subtree[1] for label in flat(child))]


@every_reader
@pytest.mark.parametrize("size", [3, 8])
def test_paths_and_subtrees_equal_a_slow_walk(language, parser, size, monkeypatch):
    monkeypatch.setattr(programs, "CHUNK_NODES", 150)
    text = written(language)
    texts = [text, "", text.replace("+=", "*="), text[:-30], text[:60]]
    parsed = read_programs(texts, language, parser=parser)
    paths = features.paths(parsed, length=size, most=9999)
    subtrees = features.subtrees(parsed, depth=size, most=9999)
    every_path, every_subtree = set(), set()
    for program in np.flatnonzero(parsed.parsed):
        tree = nested(parsed, program)
        every_path |= (slow := slow_paths(tree, size))
        found = Counter(tuple(paths.labels[piece]) for piece in paths.of_program[program])
        assert found == Counter((up[0], down[0]) for up, _, down in slow)
        every_subtree |= (slow := slow_subtrees(tree, size))
        found = [sorted(subtrees.labels[piece]) for piece in subtrees.of_program[program]]
        assert sorted(found) == sorted(sorted(flat(subtree)) for subtree in slow)
    assert (len(paths.hashes), len(subtrees.hashes)) == (len(every_path), len(every_subtree))
    assert paths.of_program.lengths[1] == subtrees.of_program.lengths[1] == 0


def test_a_long_program_keeps_the_pieces_of_least_hash():
    parsed = read_programs([written("java")], "java")
    every, some = (features.paths(parsed, length=8, most=most).hashes for most in (9999, 10))
    assert sorted(some) == sorted(every)[:10]


@pytest.mark.slow
@every_reader
def test_unusable_code_is_unparsed(language, parser):
    junk = [
        "",
        " \n\t",
        "# nothing" if language == "python" else "// nothing",
        "x = 1;\n" * 1_000_000,
        "x=1;" * 15_000,
        "x = " + "f(" * 3000 + "1" + ")" * 3000 + ";",
        np.random.default_rng(0).bytes(4000).decode(errors="surrogateescape"),
        written(language).encode("utf-16-le").decode(),
    ]
    parsed = read_programs([*junk, written(language, WORDS="\ud800\x1b")], language, parser=parser)
    assert parsed.parsed.tolist() == [False] * len(junk) + [True]


def test_a_wide_tree_yields_paths_in_proportion_to_its_size():
    row = "[" + ", ".join(str(number % 100) for number in range(3000)) + "]"
    parsed = read_programs([f"x = [{row}, {row}]"], "python")
    assert 0 < len(features.paths(parsed, length=8, most=10**6).hashes) < 1000


@given(st.text(alphabet="(){}[]\"'\\/*#;:=x1 \n\té", max_size=60))
def test_any_text_gives_features(text):
    for language in SOURCES:
        parsed = read_programs([text], language)
        assert bool(parsed.tokens().lengths[0]) == parsed.parsed[0]
        assert len(features.paths(parsed, length=8, most=5).of_program[0]) <= 5
        assert len(features.subtrees(parsed, depth=3, most=5).of_program[0]) <= 5


@needs_srcml
@pytest.mark.slow
def test_a_program_that_hangs_srcml_costs_only_itself():
    hangs = "Kind enum = make(first, new second, third)"
    parsed = read_programs(["int a;", hangs, "int b = 1;"], "java", parser="srcml")
    assert parsed.parsed.tolist() == [True, False, True]


def test_a_parser_that_was_killed_between_programs_loses_none():
    [tree] = worker.parse(["int a;"], "tree-sitter", "c")
    worker._idle[os.getpid(), "tree-sitter", "c"]._process.send_signal(signal.SIGTERM)
    assert worker.parse(["int a;"], "tree-sitter", "c") == [tree] != [b""]


def test_srcml_does_not_read_python():
    with pytest.raises(SiteError, match="--parser tree-sitter"):
        read_programs(["x = 1"], "python", parser="srcml")


@pytest.mark.parametrize("on_disk", [True, False])
def test_each_program_is_parsed_once_until_it_is_erased(on_disk, tmp_path, monkeypatch):
    asked, parse = [], worker.parse
    monkeypatch.setattr(worker, "parse", lambda *given: asked.append(given[0]) or parse(*given))
    folder = tmp_path if on_disk else None
    texts = ["once = 1", "once = [2]", "# once"]
    first = read_programs(texts[1:], "python", cache=folder)
    assert read_programs(texts, "python", cache=folder).trees[1:] == first.trees
    assert list(map(len, asked)) == [2, 1]
    assert not any(b"once" in path.read_bytes() for path in tmp_path.iterdir())
    assert cache.erase_all(folder)
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert first.trees[0] not in stored and cache.digest(texts[1]) not in stored
    read_programs(texts, "python", cache=folder)
    assert len(asked[-1]) == 3


def test_trees_of_another_normalisation_are_passed_over_and_a_newer_cache_is_refused(tmp_path):
    cache.save(tmp_path, "an older reader", {cache.digest("x = 1"): b"old!"})
    assert read_programs(["x = 1"], "python", cache=tmp_path).trees != [b"old!"]
    with closing(sqlite3.connect(tmp_path / cache.FILE_NAME)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="upgrade fedtutor"):
        read_programs(["x = 1"], "python", cache=tmp_path)


def test_a_damaged_cache_costs_only_time(tmp_path, caplog):
    (tmp_path / cache.FILE_NAME).write_bytes(b"not a database" * 99)
    assert read_programs(["x = 1"], "python", cache=tmp_path).total_and_unparsed_counts == (1, 0)
    assert "safe to delete" in caplog.text
