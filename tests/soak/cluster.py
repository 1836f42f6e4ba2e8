"""Three members of etcd, three workers and two coordinators, each a process on its own host."""

import secrets
import signal
import subprocess
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path

from . import network
from .network import Host

COUNTS = {"etcd": 3, "worker": 3, "coordinator": 2}
FLIGHT_PORT, HTTP_PORT, ETCD_PORT, PEER_PORT = 50051, 50061, 2379, 2380
DRAIN_TIMEOUT = 30
START_WITHIN = 90
# A proxy that the environment names is not on this network.
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Broken(Exception):
    """The cluster has done something that no fault excuses."""


class Node:
    def __init__(self, role: str, host: Host, log: Path, command: Callable[[int], list[str]]) -> None:
        """`command` is given the number of earlier starts."""
        self.role, self.host, self.name, self.log = role, host, host.name, log
        self._command, self._starts = command, 0
        self._process: subprocess.Popen[bytes] | None = None

    def launch(self) -> None:
        with self.log.open("a") as log:
            command = self.host.run(self._command(self._starts))
            self._process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.log.parent)
        self._starts += 1

    def is_ready(self) -> bool:
        probe = f"{ETCD_PORT}/health" if self.role == "etcd" else f"{HTTP_PORT}/readyz"
        try:
            with _direct.open(f"http://{self.host.address}:{probe}", timeout=2):
                return True
        except OSError:
            return False

    def await_ready(self) -> None:
        """Starts it as often as a supervisor would, since no node starts while etcd is away."""
        deadline = time.monotonic() + START_WITHIN
        while not (self.is_running() and self.is_ready()):
            if time.monotonic() > deadline:
                raise Broken(f"{self.name} is not ready after {START_WITHIN} s")
            if not self.is_running():
                self.launch()
            time.sleep(0.2)

    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def signal(self, number: signal.Signals) -> None:
        assert self._process is not None
        self._process.send_signal(number)

    def await_end(self, seconds: float) -> int:
        assert self._process is not None
        try:
            return self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            raise Broken(f"{self.name} has not ended {seconds} s after its signal") from None


class Cluster:
    def __init__(self, program: Path, folder: Path) -> None:
        """The folder has `disk0` and so on, and gets the logs."""
        self.token = secrets.token_hex(16)
        (folder / "token").touch(0o600)
        (folder / "token").write_text(self.token)
        hosts = network.build([f"{role}{at}" for role, count in COUNTS.items() for at in range(count)])
        members = [hosts[f"etcd{at}"] for at in range(COUNTS["etcd"])]
        peers = ",".join(f"{host.name}=http://{host.address}:{PEER_PORT}" for host in members)

        def node(role: str, at: int) -> Node:
            host = hosts[f"{role}{at}"]
            # Each node calls another member first.
            etcd = ",".join(f"http://{member.address}:{ETCD_PORT}" for member in members[at:] + members[:at])
            clients, peer = f"http://{host.address}:{ETCD_PORT}", f"http://{host.address}:{PEER_PORT}"

            def command(starts: int) -> list[str]:
                if role == "etcd":
                    return (
                        f"etcd --name {host.name} --data-dir /run/{host.name} --initial-cluster {peers} "
                        f"--listen-client-urls {clients} --advertise-client-urls {clients} "
                        f"--listen-peer-urls {peer} --initial-advertise-peer-urls {peer}"
                    ).split()
                flags = f"--etcd {etcd} --token-file token --http {host.address}:{HTTP_PORT} "
                flags += f"--drain-timeout {DRAIN_TIMEOUT} --engine-memory 1GiB "
                if role == "worker":
                    # Every other start is at another address, as a pod's would be.
                    flags += f"--listen {host.address}:{FLIGHT_PORT + starts // 2 % 8} "
                    flags += f"--data-dir disk{at} --node-id {host.name} --device cpu"
                else:
                    flags += f"--listen {host.address}:{FLIGHT_PORT}"
                return [str(program), role, *flags.split()]

            return Node(role, host, folder / f"{host.name}.log", command)

        self.nodes = [node(role, at) for role, count in COUNTS.items() for at in range(count)]
        for worker in self.of("worker"):
            worker.host.send_slowly()

    def of(self, role: str) -> list[Node]:
        return [node for node in self.nodes if node.role == role]

    def bring_up(self) -> None:
        for role in COUNTS:
            for node in self.of(role):
                if not node.is_running():
                    node.launch()
            for node in self.of(role):
                node.await_ready()

    def check_running(self, but: list[Node]) -> None:
        for node in self.nodes:
            if node not in but and not node.is_running():
                raise Broken(f"{node.name} has ended by itself")

    def panics(self) -> list[str]:
        lines = ((node, line) for node in self.nodes if node.role != "etcd" for line in node.log.open())
        return [f"{node.name}: {line.strip()}" for node, line in lines if "panicked" in line]
