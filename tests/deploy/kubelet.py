"""Does a kubelet's work for one pod, with a process for its container and folders for volumes."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import grpc
import image
from cluster import Namespace, Object
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from processes import background, wait_for


@dataclass
class Container:
    spec: Object
    process: subprocess.Popen
    host: str

    def address(self, port_name: str) -> str:
        (port,) = [port for port in self.spec["ports"] if port["name"] == port_name]
        return f"{self.host}:{port['containerPort']}"

    def passes(self, probe_name: str) -> bool:
        probe = self.spec[probe_name]
        request = HealthCheckRequest(service=probe["grpc"]["service"])
        with grpc.insecure_channel(f"{self.host}:{probe['grpc']['port']}") as channel:
            try:
                answer = HealthStub(channel).Check(request, timeout=probe["timeoutSeconds"])
            except grpc.RpcError:
                return False
        return answer.status == HealthCheckResponse.SERVING


@contextmanager
def start(
    namespace: Namespace, pod: Object, root: Path, host: str = "127.0.0.1"
) -> Iterator[Container]:
    """Yields once the pod is ready. Its volumes are under `root`, and outlive it."""
    (spec,) = pod["spec"]["containers"]
    volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
    for mount in spec["volumeMounts"]:
        folder = root / mount["mountPath"].lstrip("/")
        folder.mkdir(parents=True, exist_ok=True)
        if source := volumes[mount["name"]].get("secret"):
            entries = namespace.secret(source["secretName"])
            for item in source.get("items") or [{"key": key, "path": key} for key in entries]:
                (folder / item["path"]).write_text(entries[item["key"]])

    def rooted(text: str) -> str:
        return re.sub("(^|=)/", rf"\1{root}/", text).replace("=0.0.0.0:", f"={host}:")

    env = image.environment() | {
        item["name"]: rooted(item["value"]) for item in spec.get("env", [])
    }
    with background([image.BINARY, *map(rooted, spec["args"])], env) as process:
        container = Container(spec, process, host)
        wait_for(lambda: container.passes("startupProbe"), process)
        wait_for(lambda: container.passes("readinessProbe"), process)
        assert container.passes("livenessProbe")
        yield container
