"""The part of `site check` about the school's platforms, and how its sources fit together."""

from collections.abc import Iterator
from contextlib import closing

from fedtutor_client.answers.journal import Journal
from fedtutor_client.answers.people import StudentDirectory, student_names_by_id
from fedtutor_client.answers.training_data import read_export
from fedtutor_client.answers.uncounted import uncounted
from fedtutor_client.connection.network import CheckResult
from fedtutor_client.folder import JOURNAL_FILE, TOKENS_FILE, SiteHome
from fedtutor_client.platforms.following import status
from fedtutor_client.platforms.registry import Platforms
from fedtutor_common.documents.phrases import count_of, join_names
from fedtutor_common.errors import InputError

_LINK = "link the ids as docs/platforms.md says, or list both in the roster if they are two people"


def check_sources(home: SiteHome) -> Iterator[CheckResult]:
    if not any((home.folder / name).exists() for name in (JOURNAL_FILE, TOKENS_FILE)):
        return
    with closing(Journal(home.folder)) as journal, closing(Platforms(home.folder)) as platforms:
        for name, source in platforms.followed().items():
            _, progress, trouble = status(journal, name, source)
            detail = f"'{name}': {progress}. {trouble}"
            yield CheckResult("platform", detail, "see docs/platforms.md" if trouble else None)
        try:
            exported = student_names_by_id(read_export(home))
        except InputError:  # The check of the data says so.
            return
        erased = journal.erased(exported)
        exported = {id: name for id, name in exported.items() if id not in erased}
        people = StudentDirectory(journal.rosters(), journal.labels(journal.position()), exported)
        unmarked, doubles = uncounted(journal, people)
        recorded = set(map(people.links.student, journal.students("answers")))
    if unmarked:
        detail = f"{count_of(unmarked, 'answer')} came without a mark, and so cannot count"
        yield CheckResult("marks", detail)
    if doubles:
        detail = (
            f"The answers under {count_of(len(doubles), 'id')} do not count, since another source "
            "has the same name under another id, such as {!r} and {!r}".format(
                *min(doubles.items())
            )
        )
        yield CheckResult("students", detail, _LINK)
    elif exported and recorded and recorded.isdisjoint(map(people.links.student, exported)):
        detail = (
            "The export and the recorded answers have no student in common, as with "
            f"{min(exported)!r} and {min(recorded)!r}. If they are the same people, link their ids"
        )
        yield CheckResult("students", detail)
    if shared := sorted(people.links.shared & (recorded | exported.keys())):
        detail = (
            f"Several students are given one id, which links none of them: {join_names(shared)}"
        )
        yield CheckResult("students", detail, "mend it at the platform or in the roster")
