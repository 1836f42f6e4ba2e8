"""Hosts as network namespaces on one bridge, and the loss of packets between them.

The caller is in network and mount namespaces of its own, so all of this goes when it ends, however it ends.
"""

import subprocess
from dataclasses import dataclass

# No host has it, so a frame for it is lost in silence.
NOBODY = "02:00:00:00:00:ff"


def _ip(command: str) -> None:
    subprocess.run(["ip", *command.split()], check=True)


@dataclass(frozen=True)
class Host:
    name: str
    address: str

    def run(self, command: list[str]) -> list[str]:
        return ["ip", "netns", "exec", self.name, *command]

    def send_slowly(self) -> None:
        """So that small results are under way for long enough to be struck, at no cost in processor time."""
        limit = f"-n {self.name} qdisc add dev eth0 root tbf rate 30mbit burst 64kb latency 200ms"
        subprocess.run(["tc", *limit.split()], check=True)

    def _neighbour(self, change: str) -> None:
        _ip(f"neighbour {change} dev hub" if self == CLIENTS else f"-n {self.name} neighbour {change} dev eth0")

    def drop_packets_to(self, other: "Host") -> None:
        self._neighbour(f"replace {other.address} lladdr {NOBODY} nud permanent")

    def send_packets_to(self, other: "Host") -> None:
        self._neighbour(f"delete {other.address}")


# Where this program runs.
CLIENTS = Host("clients", "10.77.0.1")


def build(names: list[str]) -> dict[str, Host]:
    with open("/proc/net/route") as routes:
        if len(routes.readlines()) > 1:
            raise SystemExit("this is a real network; use scripts/test-soak, which makes one of its own")
    subprocess.run(["mount", "-t", "tmpfs", "soak", "/run"], check=True)
    _ip("link set lo up")
    _ip("link add hub address 02:00:00:00:00:01 up type bridge")
    _ip(f"address add {CLIENTS.address}/24 dev hub")
    hosts = {name: Host(name, f"10.77.0.{10 + at}") for at, name in enumerate(names)}
    for name, host in hosts.items():
        _ip(f"netns add {name}")
        _ip(f"link add name {name} master hub up type veth peer name eth0 netns {name}")
        _ip(f"-n {name} address add {host.address}/24 dev eth0")
        _ip(f"-n {name} link set eth0 up")
        _ip(f"-n {name} link set lo up")
    return hosts
