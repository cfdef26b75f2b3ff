"""The process that runs Flower's SuperLink, with the options of `flower-superlink`.

It differs from that command in who may reach it. The port for schools is guarded as `fleet.py`
describes. The port for the Control and Runtime APIs, which ask nobody's name, takes only a client
that holds a key from the coordinator's folder.
"""

import gc
import ssl
import sys
import threading
import time
from pathlib import Path

import uvicorn
from flwr.server.superlink.linkstate import LinkStateFactory
from flwr.superlink.cli.flower_superlink import SuperLinkLifespan, _parse_superlink_lifespan_config
from flwr.superlink.config_loader import SuperLinkLifespanConfig
from flwr.superlink.main import create_app

from fedtutor_server.admin import certificates
from fedtutor_server.flower.fleet import serve_fleet
from fedtutor_server.flower.mailboxes import Mailboxes

COLLECT_SECONDS = 1
OPEN_FILES = 2**14
"""Each connection is an open file, and the usual limit of 1,024 leaves 500 schools little room."""


class _Lifespan(SuperLinkLifespan):
    def __init__(self, config: SuperLinkLifespanConfig, state_factory: LinkStateFactory) -> None:
        super().__init__(config, state_factory)
        state_factory.state_instance = Mailboxes(
            state_factory.federation_manager, self.objectstore_factory.store()
        )

    def _start_fleet_api(self) -> None:
        assert self.config.fleet_api_address and self.config.certificates
        _, chain, key = self.config.certificates
        server = serve_fleet(self.config.fleet_api_address, self.state_factory, key, chain)
        self.grpc_servers.append(server)


def main() -> None:
    """Arguments: the coordinator's folder, and then Flower's own."""
    local = str(Path(sys.argv.pop(1)) / certificates.LOCAL_FILE)
    config = _parse_superlink_lifespan_config()
    app = create_app(config, _Lifespan)
    _allow_open_files()
    gc.freeze()  # So that a collection passes over the modules.
    threading.Thread(target=_collect, daemon=True).start()
    uvicorn.run(
        app,
        host=config.host,
        port=config.port,
        log_level="critical",
        ssl_certfile=local,
        ssl_ca_certs=local,
        ssl_cert_reqs=ssl.CERT_REQUIRED,
    )


def _allow_open_files() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))


def _collect() -> None:
    """Its HTTP layer leaves requests in reference cycles. Python collects by their number, not by
    their size, so hundreds of copies of a model could lie about."""
    while True:
        time.sleep(COLLECT_SECONDS)
        gc.collect()
