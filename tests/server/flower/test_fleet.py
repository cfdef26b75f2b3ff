import asyncio
from contextlib import closing

from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.superlink.federation import NoOpFederationManager

from fedtutor_client.connection.flower import FleetConnection
from fedtutor_common.protocol.transport import new_key, public_pem
from fedtutor_common.runtime.addresses import free_port
from fedtutor_server.admin import certificates
from fedtutor_server.admin.folder import ServerHome
from fedtutor_server.flower import fleet
from fedtutor_server.flower.mailboxes import Mailboxes


def test_in_a_crowd_a_site_is_given_longer_and_beats_less_often(tmp_path, monkeypatch):
    monkeypatch.setattr(fleet, "HEARTBEATS_A_SECOND", 1 / 40)  # So that one site is a crowd.
    home, key = ServerHome.create(tmp_path, "127.0.0.1", free_port()), new_key()
    state = Mailboxes(NoOpFederationManager(), InMemoryObjectStore())
    node = state.nodes[state.create_node("", "", public_pem(key), 10)]

    def site():
        with closing(FleetConnection(home.coordinator, key, None)) as connection:
            connection.enter()
            assert connection.beat() and node.heartbeat_interval == 40
            online_until = node.online_until
            assert connection.beat() and node.online_until == online_until

    async def both():
        pem = (tmp_path / certificates.SERVER_FILE).read_bytes()
        serving = asyncio.create_task(fleet.Fleet(state).serve(home.coordinator.address, pem))
        await asyncio.sleep(0)
        await asyncio.to_thread(site)
        serving.cancel()

    asyncio.run(both())
