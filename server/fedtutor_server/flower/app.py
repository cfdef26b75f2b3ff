"""The ServerApp, and the process that runs it. On any failure it ends, and is started afresh."""

import logging
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from flwr.app import Context, RecordDict
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.serverapp import Grid, ServerApp

from fedtutor_common.protocol.transport import poll_interval, touch_alive_file
from fedtutor_common.runtime.logs import log_to_stderr
from fedtutor_server.admin.folder import ServerHome
from fedtutor_server.aggregation.link import LinkError
from fedtutor_server.flower.admission import Admission
from fedtutor_server.flower.grid import InlineGrid, SuperLink, calling_the_superlink
from fedtutor_server.flower.link import FlowerLink
from fedtutor_server.jobs.runner import Runner

ADMISSION_SECONDS = 0.4

log = logging.getLogger(__name__)
app = ServerApp()


@app.main()
def serve(grid: Grid, context: Context) -> None:
    """Serve the folder's queue of runs, for ever."""
    assert isinstance(grid, InlineGrid)
    home = ServerHome(Path(str(context.run_config["folder"])))
    admission = Admission(home, grid.superlink)
    runner = Runner(home.folder, FlowerLink(home, grid, admission))
    threading.Thread(target=runner.serve, daemon=True).start()
    busy_at = time.monotonic()
    while True:
        if admission.poll():
            busy_at = time.monotonic()
        grid.keep_alive()
        with suppress(OSError):
            touch_alive_file(home.folder)
        time.sleep(min(4 * poll_interval(time.monotonic() - busy_at), ADMISSION_SECONDS))


def main() -> None:
    """Arguments: the coordinator's folder, and the SuperLink's HTTP port."""
    folder, port = Path(sys.argv[1]), int(sys.argv[2])
    log_to_stderr()
    threading.excepthook = lambda failure: _end(failure.exc_value)
    try:
        with FileLock(folder / "serverapp.lock"), calling_the_superlink():
            superlink = SuperLink(folder, port)
            superlink.take_over()
            grid = InlineGrid(superlink)
            config = {"folder": str(folder)}
            app(grid, Context(grid.run.run_id, SUPERLINK_NODE_ID, {}, RecordDict(), dict(config)))
    except Exception as error:
        _end(error)


def _end(error: BaseException | None) -> None:
    log.error("%s", error, exc_info=None if isinstance(error, LinkError) else error)
    os._exit(1)
