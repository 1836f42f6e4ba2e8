"""What can happen to a cluster, in an order that depends on the seed alone."""

import random
import signal
from collections.abc import Iterator
from dataclasses import dataclass, field

from .clients import HANG_AFTER
from .cluster import COUNTS, DRAIN_TIMEOUT, Cluster, Node
from .network import CLIENTS, Host

ACTIONS = ["kill", "freeze", "partition", "restart"]
# On both sides of the 7 s in which silence is noticed, and of a lease's 8 s.
SECONDS = [1, 3, 6, 10]
# So that a query which merely waits for the fault to pass counts as a hang.
LONG = HANG_AFTER + 5


@dataclass(frozen=True)
class Fault:
    action: str
    node: Node
    # For a partition, the ways that packets cannot go.
    cuts: frozenset[tuple[Host, Host]] = frozenset()
    detail: str = ""

    @property
    def kind(self) -> str:
        return f"{self.action} {self.node.role}"

    def __str__(self) -> str:
        return f"{self.action} {self.node.name}{self.detail}"


@dataclass
class Episode:
    """Faults that begin and end together. It lasts until the cluster is seen to be well again."""

    faults: list[Fault]
    seconds: float
    began: float = field(default=float("inf"))
    ended: float = field(default=float("inf"))

    def _cuts(self) -> set[tuple[Host, Host]]:
        return {cut for fault in self.faults for cut in fault.cuts}

    def stopped(self) -> list[Node]:
        return [fault.node for fault in self.faults if fault.action in ("kill", "restart")]

    def strike(self) -> None:
        signals = {"kill": signal.SIGKILL, "freeze": signal.SIGSTOP, "restart": signal.SIGTERM}
        for sender, receiver in self._cuts():
            sender.drop_packets_to(receiver)
        for fault in self.faults:
            if fault.action in signals:
                fault.node.signal(signals[fault.action])

    def heal(self) -> None:
        for sender, receiver in self._cuts():
            sender.send_packets_to(receiver)
        for fault in self.faults:
            if fault.action == "freeze":
                fault.node.signal(signal.SIGCONT)
        for node in self.stopped():
            # A worker also lists its files before and after it drains.
            node.await_end(DRAIN_TIMEOUT + 45)


def _partition(node: Node, cluster: Cluster, rng: random.Random) -> Fault:
    others = [other.host for other in cluster.nodes if other is not node]
    peers = [other.host for other in cluster.of("etcd" if node.role == "etcd" else "worker") if other is not node]
    peer = rng.choice(peers)
    sides = {
        "everyone": [*others, CLIENTS],
        "etcd": [other.host for other in cluster.of("etcd") if other is not node],
        peer.name: [peer],
    }
    side, one_way = rng.choice(list(sides)), rng.random() < 0.25
    cuts = {(node.host, other) for other in sides[side]}
    cuts |= set() if one_way else {(other, node.host) for other in sides[side]}
    return Fault("partition", node, frozenset(cuts), f" from {side}{', one way' * one_way}")


def episodes(cluster: Cluster, rng: random.Random) -> Iterator[Episode]:
    """Round after round of every action on every role. A third come with a second fault, on another node."""

    def fault(action: str, nodes: list[Node]) -> Fault:
        node = rng.choice(nodes)
        return _partition(node, cluster, rng) if action == "partition" else Fault(action, node)

    is_first_round = True
    while True:
        # The first four have every action, so that a short run has too.
        for action, role in zip(rng.sample(ACTIONS, 4) * 3, rng.sample(list(COUNTS), 3) * 4, strict=True):
            faults = [fault(action, cluster.of(role))]
            if rng.random() < 1 / 3:
                others = [node for node in cluster.nodes if node is not faults[0].node]
                alike = [node for node in others if node.role == role]
                faults.append(fault(rng.choice(ACTIONS), rng.choice([others, alike])))
            # ADBC sends no pings, so it waits for as long as its coordinator is silent.
            is_silent = any(each.node.role == "coordinator" and each.action in ACTIONS[1:3] for each in faults)
            is_long = rng.random() < 0.1 and not is_silent and not is_first_round
            yield Episode(faults, LONG if is_long else rng.choice(SECONDS))
        is_first_round = False
