"""`fedtutor site serve`: serve a site's folder, and reload its model and export as they change."""

import gc
import logging
import os
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Generic, TypeVar

from fedtutor_client.answers.people import SCHOOL_ROSTER_SOURCE
from fedtutor_client.answers.rosters import RosterStudent
from fedtutor_client.answers.training_data import read_export
from fedtutor_client.data.table import Attempts
from fedtutor_client.folder import (
    ADMIN_TOKEN_FILE,
    CONFIG_FILE,
    CURRICULUM_FILE,
    MODEL_FILE,
    PAGE_TOKEN_FILE,
    SiteHome,
)
from fedtutor_client.platforms.registry import Platforms
from fedtutor_client.tutoring.classes.grants import Grant
from fedtutor_client.tutoring.course.lists import SchoolLists
from fedtutor_client.tutoring.live_model import LiveModel
from fedtutor_client.tutoring.school import School
from fedtutor_client.web.app import new_app
from fedtutor_client.web.school_routes import BackUp
from fedtutor_client.web.tokens import ADMIN_NAME, Tokens
from fedtutor_client.web.warming import warm_up
from fedtutor_common.errors import FedtutorError, InputError
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.runtime import web

FILE_POLL_SECONDS = 1.0
PAGE_TOKEN_VARIABLE = "FEDTUTOR_PAGE_TOKEN"
SHORTEST_TOKEN = 16

Content = TypeVar("Content")

log = logging.getLogger(__name__)


class _WatchedFiles(Generic[Content]):
    """The content last read successfully from some files, which is read again when they change.

    The export, the model and the lists are watched separately, so that a damaged export or model
    cannot keep a new roster from taking effect.
    """

    def __init__(self, paths: Callable[[], Iterable[Path | None]], read: Callable[[], Content]):
        self._paths, self.read, self.error_text = paths, read, ""
        self._seen, self.content = self._signature(), read()

    def refresh(self, *, anyway: bool = False) -> bool:
        """Read the files if they changed, or `anyway`. Return whether there is new content."""
        try:
            if (now := self._signature()) == self._seen and not anyway:
                return False
            self._seen = now
            self.content, self.error_text = self.read(), ""
        except Exception as error:
            self.error_text = _log_if_new(error, self.error_text)
            if isinstance(error, OSError | sqlite3.Error):  # It may pass with no change to a file.
                self._seen = None
        return not self.error_text

    def _signature(self) -> object:
        stats = (path.stat() for path in self._paths() if path and path.exists())
        return [(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]


class _FileReloader:
    """Polls a site's files, and loads any that have changed into the school."""

    def __init__(self, home: SiteHome, lists: dict[str, Path | None]) -> None:
        self._home, self._model_path = home, home.folder / MODEL_FILE
        self._model: _WatchedFiles[ModelFile | None] = _WatchedFiles(
            lambda: [self._model_path], lambda: None
        )
        self._export: _WatchedFiles[Attempts] = _WatchedFiles(
            lambda: [home.folder / CONFIG_FILE, *home.data_paths], lambda: read_export(home)
        )
        added = home.folder / CURRICULUM_FILE

        def read_lists() -> SchoolLists:
            """Read the lists. The command's curriculum overrides one from the school's page."""
            paths = lists | {
                "curriculum": lists["curriculum"] or (added if added.exists() else None)
            }
            return SchoolLists.read(
                self._export.content, **paths, encoding=home.config.read.encoding
            )

        self._lists = _WatchedFiles(lambda: [*lists.values(), added], read_lists)
        self.stop, self._error_text = threading.Event(), ""

        def open_with(model: ModelFile | None) -> School:
            files = self._export.content, self._lists.content
            return School(model, *files, folder=home.folder, name=home.name)

        try:
            self._model.content = self._read_model()
            self.school = open_with(self._model.content)
        except Exception as error:  # Without a model, advice comes from the school's own answers.
            self._model.content, self._model.error_text = None, _log_if_new(error, "")
            self.school = open_with(None)
        self._model.read, self._has_roster = self._read_usable_model, bool(lists["roster"])
        self._link_ids()

    def waiting(self) -> tuple[str, str]:
        """Return the title and text of the page that shows until there is anything to show."""
        if self._error_text or self._model.error_text:
            return "The model cannot be used", "The school's IT staff will find why in the log."
        if not self._home.has_joined:
            return "Nothing here yet", "This page fills when a teacher adds a file."
        return "Waiting for the first model", (
            "This school gets its model when a training run finishes. "
            "Answers that a learning platform records meanwhile are kept."
        )

    def run(self) -> None:
        due = self._model.content is not None and not self._load_first_model()
        if not self.school.snapshot.tables and not self.stop.wait(FILE_POLL_SECONDS):
            # Compile after the first page is served, while a teacher looks for their first file.
            warm_up()
        # Otherwise the garbage collector would pause some request to scan every module's objects.
        gc.freeze()
        while not self.stop.is_set():
            try:
                export = self._export.refresh()
                lists = self._lists.refresh(anyway=export)  # The export decides a roster's ids.
                if self._model.refresh() or export or lists or due:
                    due = False
                    self._apply_changes()
                self.school.store.do_background_work()
            except Exception as error:  # Keep serving what was loaded before.
                # These errors may be temporary, so try again at the next poll.
                due = isinstance(error, sqlite3.OperationalError | OSError)
                if not self.stop.is_set():
                    self._error_text = _log_if_new(error, self._error_text)
            self.stop.wait(FILE_POLL_SECONDS)

    def _load_first_model(self) -> bool:
        """Load the model found at start-up, and return whether it can be used.

        Everything but the model's own chances is already being served meanwhile.
        """
        try:
            self.school.store.snapshot_and_model()
            log.info("Serving the model of run %s.", self.school.model_in_use().name)
        except Exception as error:
            self._model.content = None
            self._model.error_text = "" if self.stop.is_set() else _log_if_new(error, "")
        return self._model.content is not None

    def _read_model(self) -> ModelFile | None:
        return ModelFile.load(self._model_path) if self._model_path.exists() else None

    def _read_usable_model(self) -> ModelFile | None:
        if stored := self._read_model():
            LiveModel(stored).load()
        return stored

    def _link_ids(self) -> None:
        """Store the roster's links between ids in the journal, as training reads no roster."""
        if self._has_roster:
            lists = self._lists.content
            listed = {
                id: RosterStudent(lists.other_ids.get(id, ())) for id in sorted(lists.students)
            }
            self.school.store.store_roster(SCHOOL_ROSTER_SOURCE, listed)

    def _apply_changes(self) -> None:
        model = self._model.content
        if (
            name := self._home.config.name
        ) != self.school.name:  # The school has joined a federation.
            self.school.name = name
            self.school.store.rename(name)
        self._link_ids()
        self.school.reload_with(model, self._export.content, self._lists.content)
        self._error_text = ""
        if model:
            log.info("Serving the model of run %s.", model.info.name)


def _log_if_new(error: Exception, last: str) -> str:
    """Return the error's text, and log it unless it equals the `last` error's text."""
    if (text := str(error) or repr(error)) != last:
        expected = isinstance(error, FedtutorError | OSError)
        log.error("Cannot take up the change: %s", text, exc_info=not expected)
    return text


@contextmanager
def serving(
    folder: Path,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    certificate: Path | None = None,
    key: Path | None = None,
    curriculum: Path | None = None,
    resources: Path | None = None,
    roster: Path | None = None,
    back_up: BackUp | None = None,
) -> Iterator[str]:
    """Serve a site from threads, and yield a link that reads the whole school's pages.

    Args:
        folder: The site's folder.
        host: The address to listen on.
        port: The port to listen on, or 0 for any free one.
        certificate: A TLS certificate file, to serve HTTPS.
        key: The file of the certificate's private key.
        curriculum: A curriculum file. It overrides one that was added on the school's page.
        resources: A file that lists the school's learning resources.
        roster: A file that lists the school's students, with their names and classes.
        back_up: Writes the backup that the school's page offers.
    """
    home, own, admin = SiteHome(folder), _page_token(folder), admin_token(folder)
    follower = _FileReloader(
        home, {"curriculum": curriculum, "resources": resources, "roster": roster}
    )
    with follower.school, closing(Tokens(folder)) as tokens, closing(Platforms(folder)) as known:

        def grants(token: str) -> Grant | None:
            if web.same_token(token, admin):
                return Grant(writes=True, edits=True, administers=True, name=ADMIN_NAME)
            return Grant() if web.same_token(token, own) else tokens.grant(token)

        def follow_platforms() -> None:
            """Follow the platforms after a pause, so that imports do not delay the first page."""
            if not follower.stop.wait(FILE_POLL_SECONDS):
                from fedtutor_client.platforms.following import following

                with following(follower.school, known):
                    follower.stop.wait()

        app = new_app(follower.school, home, grants, known, follower.waiting, back_up)
        with web.running(app, host=host, port=port, certificate=certificate, key=key) as address:
            threads = [
                threading.Thread(target=follower.run, name="follower", daemon=True),
                threading.Thread(target=follow_platforms, name="platforms", daemon=True),
            ]
            for thread in threads:
                thread.start()
            try:
                yield web.link(address, own)
            finally:
                follower.stop.set()
                threads[1].join()
                follower.school.close()  # This interrupts any loading.
                threads[0].join()
                gc.unfreeze()


def admin_token(folder: Path) -> str:
    """Return the token that opens the school's own page and may do everything."""
    return web.stored_token(folder / ADMIN_TOKEN_FILE)


def _page_token(folder: Path) -> str:
    token = os.environ.get(PAGE_TOKEN_VARIABLE) or web.stored_token(folder / PAGE_TOKEN_FILE)
    if len(token) < SHORTEST_TOKEN:
        raise InputError(
            f"The page's token is under {SHORTEST_TOKEN} characters; "
            f"lengthen {PAGE_TOKEN_VARIABLE}, or delete {folder / PAGE_TOKEN_FILE}."
        )
    return token
