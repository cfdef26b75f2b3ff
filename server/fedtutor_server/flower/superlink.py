"""The process that runs Flower's SuperLink, with its state in memory.

`fleet.py` serves the port for schools. The Control and Runtime APIs have no authentication, so
their port is on loopback and requires a client certificate from the coordinator's folder.
"""

import asyncio
import gc
import logging
import ssl
import sys
from pathlib import Path

import uvicorn
from flwr.superlink.main import create_app

from fedtutor_server.admin import certificates
from fedtutor_server.flower.fleet import Fleet
from fedtutor_server.flower.mailboxes import Mailboxes

COLLECT_SECONDS = 1
OPEN_FILES = 2**14
"""Each connection is an open file, and the usual limit of 1,024 leaves 500 schools little room."""


def main() -> None:
    """Arguments: the coordinator's folder, the address for schools, and the port on loopback."""
    folder, address, port = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
    app, local = create_app(), str(folder / certificates.LOCAL_FILE)
    states = app.state.linkstate_factory
    states.state_instance = Mailboxes(states.federation_manager, states.objectstore_factory.store())
    config = uvicorn.Config(
        app,
        host="127.0.0.1",
        port=port,
        log_level="critical",
        ssl_certfile=local,
        ssl_ca_certs=local,
        ssl_cert_reqs=ssl.CERT_REQUIRED,
    )

    async def serve() -> None:
        pem = (folder / certificates.SERVER_FILE).read_bytes()
        fleet = Fleet(states.state_instance).serve(address, pem)
        await asyncio.gather(fleet, uvicorn.Server(config).serve(), _collect())

    logging.getLogger("flwr").setLevel(logging.CRITICAL)  # Or it makes a record of every poll.
    _allow_open_files()
    gc.freeze()  # Later collections then skip the objects that imports made.
    with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
        runner.run(serve())


def _allow_open_files() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))


async def _collect() -> None:
    """Its HTTP layer leaves requests in reference cycles. Python collects by their number, not by
    their size, so hundreds of copies of a model could lie about."""
    while True:
        await asyncio.sleep(COLLECT_SECONDS)
        gc.collect()
