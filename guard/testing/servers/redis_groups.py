"""Redis in its two forms with several servers: Sentinel and Cluster."""

from guard.testing.servers.ports import HOST
from guard.testing.servers.redis_server import RedisServer
from guard.testing.servers.server import Server

_SLOTS = 16384
_NODES = 3


class _Sentinel(RedisServer):
    _mode = ("--sentinel",)

    def wait_for_peers(self, service: str) -> None:
        """Block until this sentinel knows enough of the others to fail over."""

        def knows_all() -> bool:
            view = self.command("INFO", "sentinel")["master0"]
            return (view["name"], view["slaves"], view["sentinels"]) == (service, 1, _NODES)

        self.wait_until(knows_all)


class RedisSentinel(Server):
    """A primary, a replica and three sentinels, which fail over within a few seconds."""

    service = "guard"
    sentinels: list[tuple[str, int]]

    def kill_primary(self) -> None:
        """SIGKILL the current primary. Returns at once, before the replica is promoted."""
        _, port = self._watchers[0].command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.service)
        self._stores[int(port)].kill()

    def _launch(self) -> None:
        enter = self._resources.enter_context
        primary = enter(RedisServer(config=["repl-diskless-sync-delay 0"]))
        replica = enter(RedisServer(config=[f"replicaof {HOST} {primary.port}"]))
        replica.wait_until(lambda: replica.command("INFO")["master_link_status"] == "up")
        self._stores = {server.port: server for server in (primary, replica)}

        config = [
            f"sentinel monitor {self.service} {HOST} {primary.port} 2",
            f"sentinel down-after-milliseconds {self.service} 1000",
            f"sentinel failover-timeout {self.service} 3000",
        ]
        self._watchers = [enter(_Sentinel(config=config)) for _ in range(_NODES)]
        for watcher in self._watchers:
            watcher.wait_for_peers(self.service)
        self.sentinels = [(HOST, watcher.port) for watcher in self._watchers]


class RedisCluster(Server):
    """Three primaries that share the hash slots. `url` names the first of `nodes`."""

    url: str
    nodes: list[RedisServer]

    def _launch(self) -> None:
        # The default bus port, 10000 higher, would fall in the ephemeral range.
        buses = [self._new_port() for _ in range(_NODES)]
        self.nodes = [
            self._resources.enter_context(
                RedisServer(config=["cluster-enabled yes", f"cluster-port {bus}"])
            )
            for bus in buses
        ]
        for index, node in enumerate(self.nodes):
            first, end = _SLOTS * index // _NODES, _SLOTS * (index + 1) // _NODES
            node.command("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
            node.command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
            for peer, bus in zip(self.nodes[:index], buses, strict=False):
                node.command("CLUSTER", "MEET", HOST, peer.port, bus)
        for node in self.nodes:
            _wait_for_all_slots(node)
        self.url = self.nodes[0].url


def _wait_for_all_slots(node: RedisServer) -> None:
    node.wait_until(lambda: "cluster_state:ok" in node.command("CLUSTER", "INFO"))
