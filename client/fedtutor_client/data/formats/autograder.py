"""Gradescope's "Export Submissions" of a programming assignment.

`submission_metadata.yml` has the results of every submission. Each student's active submission
also has a folder with its files.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import yaml

from fedtutor_client.data.drafts import column_conversion
from fedtutor_client.data.drafts.assembly import Draft
from fedtutor_client.data.formats.progsnap2 import LANGUAGE_BY_SUFFIX, MAX_PROGRAM_BYTES
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.parsing.choices import Choices
from fedtutor_client.data.parsing.limits import require_count
from fedtutor_client.data.parsing.sheets import Sheet, rows_to_columns
from fedtutor_client.data.parsing.sources import File
from fedtutor_common.errors import InputError

METADATA_FILE_NAME = "submission_metadata.yml"
MAX_YAML_DEPTH = 100
_COLUMNS = "student name local_problem answer time score failed code".split()  # noqa: SIM905
_NO_AUTOGRADER = "This assignment does not have an autograder configured."

MetadataEntry = Mapping[str, Any]


def is_part_of_export(metadata: File, file: File) -> bool:
    """Return whether `file` is the export's `metadata` file or part of one of its submissions.

    A submission may contain tables, which must not be read as exports.
    """
    root = metadata.path.parent
    return file.path.is_relative_to(root) and file.path.relative_to(root).parts[0].startswith(
        "submission_"
    )


def read(
    metadata: File, files: Sequence[File], title: str, options: ReadOptions, choices: Choices
) -> Draft:
    """Read the export. The assignment is one problem, and every submission is a try at it.

    Args:
        metadata: The export's `METADATA_FILE_NAME` file.
        files: The files that belong to the export.
        title: The name of the export's folder.
        options: `max_score` takes the place of the tests' own full marks.
        choices: The choices made for the whole export.
    """
    problem = ids.shared_title(title.removesuffix("_export"))
    programs, language = _programs(metadata, files)
    full_marks = None if options.max_score == "highest" else options.max_score
    choices.applied.update(["max_score"] if full_marks else [])
    answers, dropped = list[tuple[object, ...]](), Counter[str]()
    try:
        for folder, active in _load_metadata(metadata, options, choices).items():
            for id, entry in _submissions(folder, active):
                if (outcome := _outcome(entry, full_marks, metadata)) is None:
                    dropped["not graded"] += 1
                    continue
                code = programs.get(folder, "") if entry is active else ""
                time = entry[":created_at"].replace(" Z", "Z")
                for person in active[":submitters"]:
                    student = (person.get(":email") or person.get(":sid", "")).strip()
                    name = person.get(":name", "").strip()
                    answers.append((student, name, problem, id, time, *outcome, code))
            require_count(metadata.name, len(answers))
    except (yaml.YAMLError, LookupError, TypeError, AttributeError, ValueError):
        raise InputError(f"{metadata.name} is not as Gradescope writes it; export again.") from None
    grid = partial(rows_to_columns, answers or [[""] * len(_COLUMNS)], 0)
    table = Sheet(metadata.name, problem, _COLUMNS, 0, grid, choices.within(problem))
    rows = table.load({meaning: at for at, meaning in enumerate(_COLUMNS)})
    rows.dropped.update(dropped)
    shares = options.model_copy(update={"max_score": None})
    draft = column_conversion.build_draft(table, rows, shares, "gradescope-autograder")
    return replace(draft, notes=[], language=draft.language or language)


def _load_metadata(
    metadata: File, options: ReadOptions, choices: Choices
) -> Mapping[str, MetadataEntry]:
    """Parse the metadata's YAML. Every value stays text, and Ruby's tags are ignored."""
    text, depth = metadata.utf8(metadata.encoding(options.encoding, choices)), 0
    # Check the depth first: loading recurses in C, and deep nesting would crash the process.
    for event in yaml.parse(text, yaml.CBaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_YAML_DEPTH:
            raise ValueError("It is nested too deeply.")
    loaded: Mapping[str, MetadataEntry] = yaml.load(text, yaml.CBaseLoader)
    return loaded


def _submissions(folder: str, active: MetadataEntry) -> Iterator[tuple[str, MetadataEntry]]:
    """Yield the id and the entry of each of a student's submissions, once each.

    The history may list the active submission too, as a student can reactivate an earlier one.
    """
    own = folder.removeprefix("submission_")
    yield own, active
    for entry in active.get(":history") or ():
        if (id := entry.get(":id", "").strip()) != own:
            yield id, entry


def _outcome(
    entry: MetadataEntry, full_marks: float | None, metadata: File
) -> tuple[float, str] | None:
    """Return the share of full marks and the failed tests. None if the autograder did not run."""
    results = entry.get(":results")
    if entry.get(":status") != "processed" or not results:
        return None
    if results.get("output") == _NO_AUTOGRADER:
        return None
    tests = results.get("tests") or []
    failed = [test.get("name") or str(n) for n, test in enumerate(tests, 1) if _fails(test)]
    score = _number(results, "score") if results.get("score") else _total(tests, "score")
    if full_marks := full_marks or _total(tests, "max_score"):
        return min(max(score / full_marks, 0), 1), ", ".join(failed)
    if verdicts := sum(bool(test.get("status")) for test in tests):
        return 1 - len(failed) / verdicts, ", ".join(failed)
    if score > 0:
        raise InputError(f"{metadata.name} has a score without full marks; give --max-score.")
    return 0, ""


def _fails(test: MetadataEntry) -> bool:
    if status := test.get("status"):
        return bool(status == "failed")
    return _number(test, "score") < _number(test, "max_score")


def _number(entry: MetadataEntry, name: str) -> float:
    return float(entry.get(name) or 0)


def _total(tests: Sequence[MetadataEntry], name: str) -> float:
    return round(sum(_number(test, name) for test in tests), 9)


def _programs(metadata: File, files: Sequence[File]) -> tuple[dict[str, str], str | None]:
    """Return each submission folder's program, and the most common language.

    A program is the folder's source files, joined in order of name. Invalid UTF-8 is replaced, so
    that one student's file cannot stop the whole class from being read.
    """
    texts, languages = defaultdict[str, list[str]](list), Counter[str]()
    for file in files:
        is_link = file.on_disk and file.on_disk.is_symlink()
        if file.suffix in LANGUAGE_BY_SUFFIX and file.size <= MAX_PROGRAM_BYTES and not is_link:
            with file.open() as stream:
                text = stream.read(MAX_PROGRAM_BYTES).decode("utf-8-sig", "replace")
            texts[file.path.relative_to(metadata.path.parent).parts[0]].append(text)
            languages[LANGUAGE_BY_SUFFIX[file.suffix]] += 1
    programs = {folder: "\n".join(own) for folder, own in texts.items()}
    return programs, max(languages, key=languages.__getitem__, default=None)
