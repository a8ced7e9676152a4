"""Servers as processes, each with a stock gRPC client, and the sets of them that share a bucket."""

import json
import os
import shutil
import signal
import subprocess
import sys
import uuid
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import grpc
from faults import Proxy
from grpc_health.v1 import health_pb2, health_pb2_grpc
from ports import Port
from processes import run, wait_for
from s3 import BUCKET, PASSWORD, REGION, USER

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("LOOKALIKE_BINARY", str(ROOT / "target/release/lookalike"))
DEADLINE_SECONDS = 60

sys.path.append(str(ROOT / "proto"))
messages, services = grpc.protos_and_services("lookalike/v1/lookalike.proto")


def confined(endpoint):
    """Has a client send whatever is not for loopback to this loopback address instead."""
    proxy = f"http://{endpoint}"
    return {"ALL_PROXY": proxy, "NO_PROXY": "127.0.0.1", "ORT_DISABLE_TELEMETRY": "1"}


def environment(endpoint):
    """Nothing is inherited, so no real account or endpoint can be."""
    return confined(endpoint) | {
        "AWS_ENDPOINT_URL": f"http://{endpoint}",
        "AWS_ACCESS_KEY_ID": USER,
        "AWS_SECRET_ACCESS_KEY": PASSWORD,
        "AWS_REGION": REGION,
    }


class Client:
    def __init__(self, address, key=None, credentials=None):
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        options += [(f"grpc.{which}_reconnect_backoff_ms", 100) for which in ("initial", "max")]
        if credentials:
            self.channel = grpc.secure_channel(address, credentials, options)
        else:
            self.channel = grpc.insecure_channel(address, options)
        self.metadata = [("authorization", f"Bearer {key}")] if key else []
        stubs = services.ImageSearchStub(self.channel), services.CollectionsStub(self.channel)
        self.methods = vars(stubs[0]) | vars(stubs[1])

    def call(self, method, timeout=DEADLINE_SECONDS, **fields):
        request = getattr(messages, f"{method}Request")(**fields)
        options = {"timeout": timeout, "metadata": self.metadata}
        if method == "Insert":
            (response,) = self.methods[method](iter([request]), **options)
            return response
        return self.methods[method](request, **options)

    def is_ready(self):
        try:
            check = health_pb2_grpc.HealthStub(self.channel).Check
            answer = check(health_pb2.HealthCheckRequest(), timeout=DEADLINE_SECONDS)
        except grpc.RpcError:
            return False
        return answer.status == health_pb2.HealthCheckResponse.SERVING


class Node(Client):
    def __init__(self, folder, endpoint, options):
        self.port = Port()
        self.address = self.port.address
        self.data, self.log = folder / f"data-{self.port.number}", folder / f"{self.address}.log"
        self.options, self.environment = list(options), environment(endpoint)
        self.process = self.proxy = None
        self.binary = BINARY
        self.connect()

    def connect(self, key=None, credentials=None):
        super().__init__(self.address, key, credentials)

    def launch(self):
        command = [self.binary, "serve", f"--data={self.data}", f"--listen={self.address}"]
        command += ["--http=off", "--model=none", *self.options]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(command, env=self.environment, stderr=log)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def stop(self):
        # An idle channel takes seconds to notice that the server is draining.
        self.channel.close()
        self.process.terminate()
        assert self.process.wait() == 0
        self.connect()

    def wipe(self):
        self.kill()
        shutil.rmtree(self.data)

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def close(self):
        self.channel.close()
        self.kill()
        self.port.close()


def start(*nodes):
    for node in nodes:
        node.launch()
    for node in nodes:
        wait_for(node.is_ready, node.process)
    return list(nodes)


def introduce(nodes):
    for node in nodes:
        node.options.append("--peers=" + ",".join(peer.address for peer in nodes))
    return nodes


class Site(ExitStack):
    """An unused prefix of the bucket, and the servers that end with it."""

    def __init__(self, s3, folder):
        super().__init__()
        self.s3, self.folder = s3, folder
        self.prefix = uuid.uuid4().hex
        self.url = f"s3://{BUCKET}/{self.prefix}"
        self.nodes = []

    def single(self, *options):
        """A server that is in no cluster. Like `node` and `plan`, it starts nothing."""
        node = self.enter_context(closing(Node(self.folder, self.s3.address, options)))
        self.nodes.append(node)
        return node

    def node(self, shard="0/1", checkpoint_interval=1, proxied=False, erase_within=None):
        node = self.single(f"--store={self.url}", f"--shard={shard}")
        node.options.append(f"--checkpoint-interval={checkpoint_interval}")
        if erase_within:
            node.options.append(f"--erase-within={erase_within}")
        if proxied:
            node.proxy = self.enter_context(closing(Proxy(self.s3.address)))
            node.environment = environment(node.proxy.address)
        return node

    def plan(self, shards, replicas=1, **options):
        """Peers, in an order that makes node I a replica of shard I modulo `shards`."""
        places = range(shards * replicas)
        return introduce([self.node(f"{place % shards}/{shards}", **options) for place in places])

    def command(self, *arguments, **variables):
        return run(BINARY, *arguments, env=environment(self.s3.address) | variables)

    def home(self):
        """The folder that is named after the bucket's identity."""
        (root,) = [name for name in self.s3.sizes(f"{self.prefix}/data-") if name.endswith("/root")]
        return f"{self.prefix}/data-{root.removesuffix('/root')}"

    def objects(self, folder):
        return self.s3.sizes(f"{self.home()}/{folder}/")

    def document(self, name):
        return json.loads(self.s3.call("GET", f"{self.home()}/{name}").splitlines()[0])

    def checkpoints(self):
        return self.document("index")["checkpoints"]

    def checkpointed(self, shards):
        """The sequence number that every shard has a checkpoint of."""
        latest = {(one["shard"], one["shards"]): one["sequence"] for one in self.checkpoints()}
        return min(latest.get((shard, shards), 0) for shard in range(shards))

    def is_reclaimed(self, sequence):
        """Whether the log has no object up to a write."""
        return all(int(name.split("/")[1]) > sequence for name in self.objects("log"))

    def holds(self, content):
        """The objects, and the files in the nodes' caches, that have these bytes."""
        found = []
        for name in self.s3.sizes(f"{self.prefix}/"):
            with suppress(OSError):
                found += [name] * (content in self.s3.call("GET", f"{self.prefix}/{name}"))
        for path in (path for node in self.nodes for path in node.data.rglob("*")):
            with suppress(OSError):
                found += [path] * (content in path.read_bytes())
        return found
