"""`fedtutor site serve`: a site's folder, served, and kept up with its newest model and export."""

import gc
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fedtutor_client.data.table import Attempts
from fedtutor_client.folder import CONFIG_FILE, MODEL_FILE, PAGE_TOKEN_FILE, SiteHome
from fedtutor_client.tutoring.lists import Lists
from fedtutor_client.tutoring.school import School
from fedtutor_client.web.app import new_app
from fedtutor_client.web.tokens import Grant, Tokens
from fedtutor_common.errors import FedtutorError, InputError
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.runtime import web

POLL_SECONDS = 1.0
PAGE_TOKEN_VARIABLE = "FEDTUTOR_PAGE_TOKEN"
SHORTEST_TOKEN = 16

log = logging.getLogger(__name__)


class _Follower:
    """Looks at a site's files, and has the school take up any that have changed."""

    def __init__(self, home: SiteHome, lists: dict[str, Path | None]) -> None:
        self._home, self._lists = home, lists
        self._model = home.folder / MODEL_FILE
        self.school = School(None, *self._read(), folder=home.folder, name=home.name)
        self.stop = threading.Event()
        self._trouble = ""

    def waiting(self) -> tuple[str, str]:
        if self._trouble:
            return "The model cannot be used", "The school's IT staff will find why in the log."
        if self._model.exists():
            return "Getting ready", "The model is reading each student's answers."
        return "Waiting for the first model", (
            "This school gets its model when a training run finishes. "
            "Answers that a learning platform records meanwhile are kept."
        )

    def run(self) -> None:
        seen = None
        while not self.stop.is_set():
            try:
                if (now := self._signature()) != seen:
                    seen = now
                    self._take_up()
                    self._trouble = ""
            except Exception as error:  # What is being served goes on being served.
                expected = isinstance(error, FedtutorError | OSError)
                if str(error) != self._trouble and not self.stop.is_set():
                    log.error("Cannot take up the change: %s", error, exc_info=not expected)
                self._trouble = str(error)
            self.stop.wait(POLL_SECONDS)

    def _take_up(self) -> None:
        self.school.forget_erased()  # First, since a file that cannot be read ends the rest.
        model = ModelFile.load(self._model) if self._model.exists() else None
        self.school.take_up(model, *self._read())
        # Left to itself, the collector would stop some request to walk through every student.
        gc.unfreeze()
        gc.collect()
        gc.freeze()
        if model:
            log.info("Serving the model of run %s.", model.info.run)

    def _read(self) -> tuple[Attempts, Lists]:
        attempts, encoding = self._home.read_export(), self._home.config.read.encoding
        return attempts, Lists.read(attempts, **self._lists, encoding=encoding)

    def _signature(self) -> object:
        own = self._model, self._home.folder / CONFIG_FILE, *self._home.data_paths
        stats = [p.stat() for p in (*own, *self._lists.values()) if p and p.exists()]
        return self.school.written_elsewhere(), [
            (s.st_ino, s.st_size, s.st_mtime_ns) for s in stats
        ]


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
) -> Iterator[str]:
    """Serve from threads, and yield a link that opens the whole school's pages."""
    home, own = SiteHome(folder), _page_token(folder)
    follower = _Follower(home, {"curriculum": curriculum, "resources": resources, "roster": roster})
    with follower.school, closing(Tokens(folder)) as tokens:

        def grants(token: str) -> Grant | None:
            return Grant() if web.same_token(token, own) else tokens.grant(token)

        app = new_app(follower.school, grants, follower.waiting)
        with web.running(app, host=host, port=port, certificate=certificate, key=key) as address:
            thread = threading.Thread(target=follower.run, name="follower", daemon=True)
            thread.start()
            try:
                yield web.link(address, own)
            finally:
                follower.stop.set()
                follower.school.close()  # Which cuts short any loading.
                thread.join()
                gc.unfreeze()


def _page_token(folder: Path) -> str:
    token = os.environ.get(PAGE_TOKEN_VARIABLE) or web.stored_token(folder / PAGE_TOKEN_FILE)
    if len(token) < SHORTEST_TOKEN:
        raise InputError(
            f"The page's token is under {SHORTEST_TOKEN} characters; "
            f"lengthen {PAGE_TOKEN_VARIABLE}, or delete {folder / PAGE_TOKEN_FILE}."
        )
    return token
