"""The SuperLink's Control and Runtime APIs, on loopback."""

import io
import secrets
import ssl
import threading
import time
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
from flwr.app import Message
from flwr.common.serde import message_from_proto, run_from_proto
from flwr.proto import control_pb2, fab_pb2, node_pb2, runtime_pb2
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.superlink.grid.http_grid import HttpGrid

from fedtutor_server.admin import certificates
from fedtutor_server.aggregation.link import LinkError
from fedtutor_server.flower.signing import BATCH_BYTES, payload_of, put_message

SUPERLINK_CALL_SECONDS = 60
MESSAGES_PER_RUN = 2000
TASK_HEARTBEAT_SECONDS = 10

_MANIFEST = """
[project]
name = "fedtutor"
version = "1.0.0"
[tool.flwr.app]
publisher = "fedtutor"
[tool.flwr.app.components]
serverapp = "fedtutor_server.flower.app:app"
clientapp = "fedtutor_client.connection.flower:app"
"""


@contextmanager
def calling_the_superlink() -> Iterator[None]:
    try:
        yield
    except httpx.HTTPError as error:
        raise LinkError(f"The SuperLink failed: {error!r}") from None


class SuperLink:
    """A client of a SuperLink's Control API. It is safe to share between threads."""

    def __init__(self, folder: Path, port: int) -> None:
        self._trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._trust.load_verify_locations(folder / certificates.LOCAL_FILE)
        self._trust.load_cert_chain(folder / certificates.LOCAL_FILE)
        self._url = f"https://127.0.0.1:{port}"
        self._control = ControlHttpClient(
            self._url, verify=self._trust, timeout=SUPERLINK_CALL_SECONDS
        )
        self._starting = threading.Lock()

    def take_over(self) -> None:
        """Wait until it is up, and drop whatever an earlier ServerApp left in flight."""
        while True:
            try:
                runs = self._control.ListRuns(control_pb2.ListRunsRequest(limit=2**31)).run_dict
                break
            except httpx.ConnectError:
                time.sleep(0.1)
        for run_id, run in runs.items():
            if run.status.status != "finished":
                self.stop_run(run_id)

    def nodes(self) -> dict[bytes, node_pb2.NodeInfo]:
        """The registered nodes, by public key."""
        nodes = self._control.ListNodes(control_pb2.ListNodesRequest()).nodes_info
        return {node.public_key: node for node in nodes if node.status != "unregistered"}

    def register(self, public_key: bytes) -> None:
        self._control.RegisterNode(control_pb2.RegisterNodeRequest(public_key=public_key))

    def unregister(self, node_id: int) -> None:
        self._control.UnregisterNode(control_pb2.UnregisterNodeRequest(node_id=node_id))

    def start_run(self) -> tuple[str, RuntimeHttpClient]:
        """Start a Flower run and claim its ServerApp task, as a SuperExec would.

        The bundle holds no code: both sides run what is installed.
        """
        bundle = io.BytesIO()
        with zipfile.ZipFile(bundle, "w") as archive:
            archive.writestr(zipfile.ZipInfo("pyproject.toml"), _MANIFEST)
        start = control_pb2.StartRunRequest(fab=fab_pb2.Fab(content=bundle.getvalue()))
        claim = runtime_pb2.AcquireTaskRequest(supported_task_types=["flwr-serverapp"])
        with self._starting, self._runtime() as anonymous:
            self._control.StartRun(start)
            token = anonymous.AcquireTask(claim).token
        return token, self._runtime(RuntimeTokenHttpInterceptor(token=token))

    def stop_run(self, run_id: int) -> None:
        self._control.StopRun(control_pb2.StopRunRequest(run_id=run_id))

    def _runtime(self, *interceptors: RuntimeTokenHttpInterceptor) -> RuntimeHttpClient:
        return RuntimeHttpClient(
            self._url, interceptors=interceptors, verify=self._trust, timeout=SUPERLINK_CALL_SECONDS
        )


class InlineGrid(HttpGrid):
    """A Grid whose messages carry their content, so that a batch takes one call each way.

    Flower's own Grid moves each message as a tree of objects, with a call for every object on
    every hop. A SuperLink keeps a few hundred bytes for each object that was announced and never
    sent, and all of any message that was never answered, until the run ends. So the Flower run is
    renewed now and then. It has nothing to do with a training run.
    """

    def __init__(self, superlink: SuperLink) -> None:
        self.superlink, self._lock = superlink, threading.Lock()
        self._open()

    def _open(self) -> None:
        token, client = self.superlink.start_run()
        super().__init__(token=token)
        self._client, self._pushed, self._beat_at = client, 0, 0.0
        self.set_run(run_from_proto(client.PullTaskInput(runtime_pb2.PullTaskInputRequest()).run))

    def renew(self) -> None:
        """Drop every message in flight. The SuperLink refuses a reply to any of them."""
        with self._lock:
            self.superlink.stop_run(self.run.run_id)
            self.close()
            self._open()

    @property
    def needs_renewal(self) -> bool:
        return self._pushed >= MESSAGES_PER_RUN

    def keep_alive(self) -> None:
        """The SuperLink ends a run that it has not heard from. Any thread may call this."""
        with self._lock:
            if time.monotonic() > self._beat_at:
                self._runtime_client.SendTaskHeartbeat(runtime_pb2.SendTaskHeartbeatRequest())
                self._beat_at = time.monotonic() + TASK_HEARTBEAT_SECONDS

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        """The id of each, or "" where its node is no longer registered.

        They go in batches, so `messages` may be made one by one and be larger than memory.
        """
        ids: list[str] = []
        unsent = iter(messages)
        while (request := _next_batch(unsent)).messages_list:
            ids += self._runtime_client.PushMessages(request).message_ids
        self._pushed += len(ids)
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        wanted = set(message_ids)
        request = runtime_pb2.PullAppMessagesRequest(message_ids=wanted)
        pulled = self._runtime_client.PullMessages(request).messages_list
        return [message_from_proto(m) for m in pulled if m.metadata.reply_to_message_id in wanted]


def _next_batch(messages: Iterator[Message]) -> runtime_pb2.PushAppMessagesRequest:
    request, room = runtime_pb2.PushAppMessagesRequest(), BATCH_BYTES
    while room > 0 and (message := next(messages, None)):
        put_message(sent := request.messages_list.add(), message)
        sent.metadata.message_id = secrets.token_hex(32)
        request.message_object_trees.add(object_id=sent.metadata.message_id)
        room -= len(payload_of(message) or b"")
    return request
