"""Lets an erasure rewrite every model and every copy of the export that training has stored."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock, Timeout

from fedtutor_client.data.table import Attempts
from fedtutor_client.folder import (
    LAST_EXPORT_FILE,
    SNAPSHOT_FILE,
    STATE_FOLDER,
    STORED_COPIES_LOCK_FILE,
)
from fedtutor_client.folder.copies import StoredAttemptsFile
from fedtutor_client.training.school_models import SchoolModels
from fedtutor_common.protocol.modelfile import ModelFile


def rewrite_stored_copies(
    folder: Path,
    *,
    model: Callable[[ModelFile], ModelFile],
    attempts: Callable[[Attempts], Attempts],
) -> bool:
    """Pass every kept model and every copy of the export through a function, and store the result.

    Any process may call it at any time. A run that is under way goes on from its rewritten
    snapshot. It raises `InputError` for a file that it cannot read, after it has done the others.

    Args:
        folder: The site's folder.
        model: Returns a model without the erased students, or its argument if it has none.
        attempts: The same for a table of attempts.

    Returns:
        False if the agent is about to store something that it read earlier. Call it again then.

    Example:
        >>> rewrite_stored_copies(folder, model=no_ada, attempts=no_ada_rows)  # doctest: +SKIP
        True
    """
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / STORED_COPIES_LOCK_FILE, timeout=0))
            complete = True
        except Timeout:
            complete = False
        StoredAttemptsFile(folder / LAST_EXPORT_FILE).rewrite(attempts)
        if StoredAttemptsFile(folder / SNAPSHOT_FILE).rewrite(attempts):
            shutil.rmtree(folder / STATE_FOLDER, ignore_errors=True)
        SchoolModels(folder).rewrite(model)
    return complete
