"""Stand-ins, on loopback, for what lies between a school and its coordinator."""

import queue
import socket
import socketserver
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

from fedtutor_client.connection import agent
from fedtutor_client.connection.flower import KeyRefused, Unreachable, client_app
from fedtutor_common.protocol.transport import VERSION, GreetingReply, public_pem


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


@contextmanager
def relay(port, *, delay=0.0, proxy=False):
    """Yield a server that passes TCP to `port`, `delay` seconds late in each direction.

    As a `proxy` it first takes a CONNECT, keeps it in `heads`, and answers with `status`.
    """

    def pump(source, sink):
        chunks = queue.Queue()

        def deliver():
            with suppress(OSError):
                while (item := chunks.get())[1]:
                    time.sleep(max(item[0] - time.monotonic(), 0))
                    sink.sendall(item[1])
                sink.shutdown(socket.SHUT_RDWR)

        threading.Thread(target=deliver, daemon=True).start()
        with suppress(OSError):
            while chunk := source.recv(65536):
                chunks.put((time.monotonic() + delay, chunk))
        chunks.put((0, b""))

    class Handler(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self):
            if proxy:
                server.heads.append(b"".join(iter(self.rfile.readline, b"\r\n")).decode())
                self.wfile.write(f"HTTP/1.1 {server.status}\r\n\r\n".encode())
                if not server.status.startswith("200"):
                    return
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as onward:
                threading.Thread(target=pump, args=(self.request, onward), daemon=True).start()
                pump(onward, self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads, server.block_on_close = True, False
        server.port, server.heads, server.status = server.server_address[1], [], "200 OK"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def scripted_site(coordinator, key, folder, handle, *, version=VERSION):
    """A real connection in a thread, which answers each request with `handle`. Yields it."""
    hello = GreetingReply(version=version, public_key=public_pem(key).decode(), working=True)
    app = client_app(greeting=lambda _: hello.model_dump_json().encode(), request=handle)
    done = threading.Event()
    folder.mkdir(exist_ok=True)

    def serve():
        with suppress(Unreachable):
            while not done.wait(0.02):
                connection.answer_next(app)
                connection.beat()

    def once_registered():
        with suppress(KeyRefused):
            return stack.enter_context(agent.connected(coordinator, key, None, folder))

    with ExitStack() as stack:
        connection = wait_for(once_registered)
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        try:
            yield connection
        finally:
            done.set()
            thread.join()
