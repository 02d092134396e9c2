"""Load from the host, through QEMU's user networking and virtio-net. It needs no root."""

import os
import select
import shlex
import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from klab.core.cache import Cache
from klab.guest.file_system import host_prologue, host_search_path
from klab.guest.native import protect_host
from klab.guest.workload import Job

GUEST_SETUP = ["ip address add 10.0.2.15/24 dev eth0", "ip link set eth0 up"]

_LOOPBACK = "127.0.0.1"
_HOST_FROM_GUEST = "10.0.2.100"
_LOAD_SCRIPTS = ("warm_up", "run", "statistics")
_SUCCEEDED = "klab-load-succeeded"
_RETRY_SECONDS = 0.005


def guest_scripts() -> dict[str, str]:
    """Replacements for the guest's load scripts. Each asks the host to run the real script."""
    report = f"cat /tmp/load; grep -q {_SUCCEEDED} /tmp/load"
    return {
        f"/workload/{name}": f"nc {_HOST_FROM_GUEST} {port} >/tmp/load; {report}\n"
        for port, name in enumerate(_LOAD_SCRIPTS, start=1)
    }


def host_protection(cache: Cache) -> tuple[str, ...]:
    """A prefix for QEMU's command, so that load scripts written for a guest cannot retune the host."""
    if not any(os.access(path, os.W_OK) for path in ("/proc/sys/vm/drop_caches", "/sys/kernel")):
        return ()
    return "unshare", "--uts", "--ipc", str(protect_host(cache)), "/dev/shm", "--"


def free_port() -> int:
    with socket.create_server((_LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def outside_load(folder: Path, job: Job) -> Iterator[list[str]]:
    """Yields QEMU's network arguments. The guest can reach only three ports, each running one script."""
    with _Relay() as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        routes = [
            "user,id=net,restrict=on,ipv6=off",
            f"hostfwd=tcp:{_LOOPBACK}:{relay.target}-:{job.workload.port}",
        ]
        (folder / "load").mkdir()
        scripts = job.load.warm_up, job.load.run, job.workload.statistics
        for port, (name, script) in enumerate(zip(_LOAD_SCRIPTS, scripts, strict=True), start=1):
            (folder / f"{name}.sh").write_text(
                f"cd load\nexport PORT={relay.server_address[1]} PATH={shlex.quote(host_search_path(job))}\n"
                # Buffer the output in a file, so that it causes no guest traffic during the load.
                f"sh -ec {shlex.quote(host_prologue(job) + script)} >../{name}.log 2>&1 </dev/null &&\n"
                f"echo {_SUCCEEDED} >>../{name}.log\n"
                f"cat ../{name}.log\n"
            )
            routes.append(f"guestfwd=tcp:{_HOST_FROM_GUEST}:{port}-cmd:sh {name}.sh")
        try:
            yield ["-netdev", ",".join(routes), "-device", "virtio-net-pci,netdev=net,romfile="]
        finally:
            relay.shutdown()


class _Relay(socketserver.ThreadingTCPServer):
    """A TCP proxy for QEMU's forwarded port, whose backlog of one stalls a burst for up to a minute."""

    request_queue_size = 4096
    daemon_threads = True

    def __init__(self) -> None:
        super().__init__((_LOOPBACK, 0), socketserver.BaseRequestHandler)
        self.target = free_port()
        self._connecting = threading.Lock()

    def _connect(self) -> socket.socket:
        with self._connecting:
            while True:
                with suppress(TimeoutError):
                    return socket.create_connection((_LOOPBACK, self.target), _RETRY_SECONDS)

    def finish_request(self, client: object, client_address: object) -> None:
        assert isinstance(client, socket.socket)
        with suppress(ConnectionError), self._connect() as guest:
            peers = {client: guest, guest: client}
            for end in peers:
                end.settimeout(None)
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            readable = select.poll()
            ends = {end.fileno(): end for end in peers}
            for descriptor in ends:
                readable.register(descriptor, select.POLLIN)
            while data := (end := ends[readable.poll()[0][0]]).recv(1 << 16):
                peers[end].sendall(data)
