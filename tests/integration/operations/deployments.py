"""Real servers in the shapes that production has. `program` is the `server_program` fixture."""

import os
import signal
from contextlib import ExitStack, contextmanager, suppress

from redis import BusyLoadingError, Redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS

from resultql.cli.local_server import LocalServer, free_port, server_program
from tests.needs import certificate, has_tls
from tests.workers import eventually

PASSWORD, SENTINEL_PASSWORD = "hunter2", "swordfish"


def connect(server, **arguments):
    return Redis("127.0.0.1", server.port, protocol=2, retry=None, **arguments)


@contextmanager
def frozen(server):
    """The server accepts connections and answers nothing, like a host that has hung."""
    os.kill(server.process.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(server.process.pid, signal.SIGCONT)


class Sentinels(ExitStack):
    """A primary, a replica and three sentinels. Each wants a password and speaks only TLS.

    Where there is no TLS they speak plain TCP.
    """

    def __init__(self, program, folder):
        super().__init__()
        self._program, self._folder = program or [server_program()], folder
        self.authority = certificate(folder / "certificate") if has_tls(program) else None
        self._tls = {"ssl": True, "ssl_ca_certs": self.authority} if self.authority else {}

    def start(self):
        access = ("--requirepass", PASSWORD, "--masterauth", PASSWORD)
        access += ("--repl-diskless-sync-delay", "0")
        primary = self._serve(self._program, *access)
        replica = self._serve(self._program, *access, "--replicaof", "127.0.0.1", str(primary.port))
        self.servers = {each.port: each for each in (primary, replica)}
        eventually(lambda: self.client(replica).info()["master_link_status"] == "up")
        self.sentinels = [self._sentinel(number, primary) for number in range(3)]
        for each in self.sentinels:
            eventually(lambda each=each: self._state(each)["num-other-sentinels"] == 2)
        self.options = {
            "URL": ";".join(f"sentinel://:{PASSWORD}@127.0.0.1:{x.port}/1" for x in self.sentinels),
            "OPTIONS": {
                "master_name": "results",
                "sentinel_kwargs": {"password": SENTINEL_PASSWORD},
                **self._tls,
            },
        }
        return self

    def _serve(self, program, *options):
        port, files = free_port(), ("--tls-cert-file", self.authority)
        files += ("--tls-key-file", f"{self.authority}.key", "--tls-ca-cert-file", self.authority)
        tls = ("--port", "0", "--tls-port", str(port), "--tls-replication", "yes", *files)
        options = (*tls, "--tls-auth-clients", "no", *options) if self._tls else options
        return self.enter_context(LocalServer(*options, program=program, port=port))

    def _sentinel(self, number, primary):
        settings = self._folder / f"sentinel-{number}.conf"
        settings.write_text(
            f"requirepass {SENTINEL_PASSWORD}\n"
            f"sentinel monitor results 127.0.0.1 {primary.port} 2\n"
            f"sentinel auth-pass results {PASSWORD}\n"
            "sentinel down-after-milliseconds results 1000\n"
            "sentinel failover-timeout results 2000\n"
        )
        return self._serve([*self._program, str(settings), "--sentinel"])

    def client(self, server):
        password = PASSWORD if server.port in self.servers else SENTINEL_PASSWORD
        return connect(server, password=password, **self._tls)

    def _state(self, sentinel):
        return self.client(sentinel).execute_command("SENTINEL MASTER", "results")

    @property
    def primary(self):
        return self.servers[self._state(self.sentinels[-1])["port"]]


class Cluster(ExitStack):
    """Three primaries with a third of the slots each."""

    def __init__(self, program):
        super().__init__()
        self._program, self.nodes, self.clients = program, [], []

    def _add_node(self):
        options = ("--cluster-enabled", "yes", "--cluster-port", str(bus := free_port()))
        options += ("--requirepass", PASSWORD, "--masterauth", PASSWORD)
        options += ("--appendonly", "yes", "--repl-diskless-sync-delay", "0")
        node = self.enter_context(LocalServer(*options, program=self._program))
        client = connect(node, password=PASSWORD)
        client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", len(self.nodes) + 1)
        for other in self.clients:
            other.execute_command("CLUSTER", "MEET", "127.0.0.1", node.port, bus)
        self.nodes.append(node)
        self.clients.append(client)
        return client

    def replicate(self, number):
        """Adds a replica of a node, and returns a client of it."""
        replica = self._add_node()
        self.wait()
        primary = self.clients[number].execute_command("CLUSTER", "MYID")
        replica.execute_command("CLUSTER", "REPLICATE", primary)
        eventually(lambda: replica.info()["master_link_status"] == "up")
        return replica

    def start(self):
        for n in range(3):
            first, after = (REDIS_CLUSTER_HASH_SLOTS * third // 3 for third in (n, n + 1))
            self._add_node().execute_command("CLUSTER", "ADDSLOTSRANGE", first, after - 1)
        self.url = self.nodes[1].url.replace("//", f"//:{PASSWORD}@")
        self.wait()
        return self

    def wait(self):
        def formed():
            with suppress(BusyLoadingError):
                return all(each.cluster("INFO")["cluster_state"] == "ok" for each in self.clients)

        eventually(formed)

    def owner(self, slot):
        """The number of the node that serves the slot."""
        for first, last, (_, port, *_) in self.clients[0].execute_command("CLUSTER", "SLOTS"):
            if first <= slot <= last:
                return [node.port for node in self.nodes].index(port)
        raise AssertionError(f"Slot {slot} is not served.")

    def move(self, slot, step=100, between=lambda: None):
        """To the next node, as `redis-cli --cluster reshard` does, calling `between` each step."""
        old = self.owner(slot)
        new = (old + 1) % len(self.nodes)
        source, target = self.clients[old], self.clients[new]
        leaving, arriving = (each.execute_command("CLUSTER", "MYID") for each in (source, target))
        target.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", leaving)
        source.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", arriving)
        try:
            while keys := source.execute_command("CLUSTER", "GETKEYSINSLOT", slot, step):
                source.migrate("127.0.0.1", self.nodes[new].port, keys, 0, 5000, auth=PASSWORD)
                between()
        finally:
            while keys := source.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 1000):
                source.migrate("127.0.0.1", self.nodes[new].port, keys, 0, 5000, auth=PASSWORD)
            for client in dict.fromkeys((target, source, *self.clients)):
                client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", arriving)
