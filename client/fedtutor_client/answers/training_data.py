"""What a site trains on: its export, with teachers' files and edits and with its journal."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from fedtutor_client.answers.edit_log import EditLog
from fedtutor_client.answers.export import Export
from fedtutor_client.answers.journal import Journal
from fedtutor_client.answers.merging import merged_table, without_students
from fedtutor_client.answers.people import StudentDirectory, student_names_by_id
from fedtutor_client.answers.question_edits import QuestionEdits
from fedtutor_client.answers.rows import (
    Entries,
)
from fedtutor_client.answers.uploads import combine
from fedtutor_client.data.table import Attempts
from fedtutor_client.folder import EDITS_FILE, JOURNAL_FILE, SiteHome


def with_journal_and_edits(attempts: Attempts, folder: Path) -> Attempts:
    """Return a site's export with its recorded answers and its teachers' uploads and edits.

    Erased students are left out.

    Args:
        attempts: The export.
        folder: The site's folder, which has the journal and the edit log.
    """
    if not any((folder / name).exists() for name in (JOURNAL_FILE, EDITS_FILE)):
        return attempts
    with closing(EditLog(folder)) as log:
        edits, (attempts, uploaded) = log.in_force(), combine(attempts, log.uploads())
    with closing(Journal(folder)) as journal:
        position, erased = journal.position(), journal.erased(attempts.ids("student"))
        attempts, labels = without_students(attempts, erased), journal.labels(position)
        people = StudentDirectory(journal.rosters(), labels, student_names_by_id(attempts))
        export = Export(people.table(attempts), QuestionEdits(edits, people.links))
        export.add_wordings(labels)
        students = set(
            filter(None, map(people.counted_as, journal.students("answers", "revisions")))
        )

        def entries(student: str) -> Entries:
            return people.entries(journal.of(people.links.ids(student), position))

        whole = export.edits.table(merged_table(export, students, entries))
    if uploaded:  # `combine` adds columns for a platform's answers, and there may be none.
        whole = replace(whole, frame=whole.frame.dropna(axis="columns", how="all"))
    return whole


def read_export(home: SiteHome) -> Attempts:
    """Return the site's newest good export. The site's copy of it omits erased students."""
    if not (home.folder / JOURNAL_FILE).exists():
        return home.read_export(lambda _: False)
    with closing(Journal(home.folder)) as journal:
        return home.read_export(journal.is_erased)


def load_attempts(home: SiteHome) -> Attempts:
    """Return what the site trains on: its current export, brought up to date by its journal."""
    return with_journal_and_edits(read_export(home), home.folder)
