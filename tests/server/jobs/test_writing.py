import errno
import sqlite3
from contextlib import closing
from unittest.mock import Mock

import pytest

from fedtutor_server.jobs import writing
from fedtutor_server.jobs.store import RunStore


def raised_by(script):
    with closing(sqlite3.connect(":memory:")) as database, pytest.raises(sqlite3.Error) as raised:
        database.executescript(script)
    return raised.value


@pytest.fixture
def writer(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "time", Mock())
    with closing(RunStore(tmp_path)) as store:
        yield writing.RetryingWriter(store)


def test_a_full_disk_is_waited_for(writer):
    full = raised_by("PRAGMA max_page_count = 1; CREATE TABLE t (x)")
    writer.write(write := Mock(side_effect=[full, OSError(errno.ENOSPC, "No space"), None]))
    assert write.call_count == 3


def test_any_other_error_is_raised_at_once(writer):
    for error in raised_by("SELECT * FROM missing"), PermissionError(errno.EACCES, "Denied"):
        with pytest.raises(type(error)):
            writer.write(Mock(side_effect=[error, None]))
