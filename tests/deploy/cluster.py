"""A real Kubernetes control plane on loopback. It has no node, so its pods stay pending."""

import base64
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import certificates
from processes import ROOT, background, free_ports, run, wait_for

CHART = ROOT / "deploy/helm/lookalike"
Object = dict[str, Any]


@dataclass
class Namespace:
    """It admits only pods that meet the restricted standard, and holds one release."""

    config: Path
    name: str
    notes: str = ""

    def create(self) -> None:
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        metadata = {"name": self.name, "labels": labels}
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        self.kubectl("create", "serviceaccount", "default")

    def run(self, *command: str | Path, stdin: str = "") -> str:
        env = {"PATH": os.environ["PATH"], "HOME": str(self.config.parent)}
        scope = ["--kubeconfig", str(self.config), "--namespace", self.name]
        return run(*command, *scope, stdin=stdin, env=env)

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        return self.run("kubectl", *arguments, stdin=stdin)

    def apply(self, manifest: Object) -> None:
        self.kubectl("create", "--filename=-", stdin=json.dumps(manifest))

    def get(self, kind: str, name: str = "lookalike") -> Object:
        return json.loads(self.kubectl("get", kind, name, "--output=json"))

    def secret(self, name: str) -> dict[str, str]:
        entries = self.get("secret", name)["data"].items()
        return {key: base64.b64decode(value).decode() for key, value in entries}

    def add_certificate(self, folder: Path) -> Path:
        """Issues one for the release's Service, and keeps it in a Secret named as the folder is."""
        certificates.issue(folder, f"lookalike.{self.name}.svc")
        self.kubectl("create", "secret", "generic", folder.name, f"--from-file={folder}")
        return folder

    def install(self, pod: str = "lookalike-0", **values: Any) -> Object:
        """Installs or upgrades the chart on free ports, and returns a pod that it leads to."""
        ports = dict(zip(["grpc", "http", "health"], free_ports(3)))
        values = {"image": {"repository": "lookalike"}, "ports": ports, **values}
        command = ["helm", "upgrade", "--install", "lookalike", str(CHART), "--values=-"]
        self.notes = self.run(*command, stdin=json.dumps(values))
        return wait_for(lambda: self.get("pod", pod))


@contextmanager
def control_plane(folder: Path) -> Iterator[Path]:
    """Starts etcd, the API server and the controllers, and yields an administrator's kubeconfig."""
    etcd_port, peer_port, port = free_ports(3)
    etcd_url, peer_url = f"http://127.0.0.1:{etcd_port}", f"http://127.0.0.1:{peer_port}"
    tls = certificates.issue(folder / "tls")
    token = secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters")
    config = folder / "kubeconfig"
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": f"{tls}/ca.crt"}
    entries = {
        "cluster": server,
        "user": {"token": token},
        "context": {"cluster": "test", "user": "test"},
    }
    lists = {f"{kind}s": [{"name": "test", kind: entry}] for kind, entry in entries.items()}
    config.write_text(json.dumps({"current-context": "test", **lists}))

    etcd = [
        "etcd",
        f"--data-dir={folder}/etcd",
        f"--listen-client-urls={etcd_url}",
        f"--advertise-client-urls={etcd_url}",
        f"--listen-peer-urls={peer_url}",
    ]
    api_server = [
        "kube-apiserver",
        f"--etcd-servers={etcd_url}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={port}",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.0.0.0/24",
        f"--tls-cert-file={tls}/tls.crt",
        f"--tls-private-key-file={tls}/tls.key",
        f"--token-auth-file={folder}/tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=test",
        f"--service-account-key-file={tls}/tls.crt",
        f"--service-account-signing-key-file={tls}/tls.key",
    ]
    controllers = [
        "kube-controller-manager",
        f"--kubeconfig={config}",
        "--controllers=statefulset,disruption,garbagecollector",
        "--leader-elect=false",
        "--secure-port=0",
    ]
    default = Namespace(config, "default")
    with background(etcd), background(api_server) as serving:
        wait_for(lambda: default.kubectl("get", "--raw=/readyz"), serving)
        for kind in ["ServiceMonitor", "PrometheusRule"]:
            default.apply(operator_kind(kind))
        default.kubectl("wait", "--for=condition=Established", "crd", "--all")
        with background(controllers):
            yield config


def operator_kind(kind: str) -> Object:
    """Lets the server store a kind of the Prometheus Operator, without checking its fields."""
    group, plural = "monitoring.coreos.com", f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "names": {"kind": kind, "plural": plural},
            "scope": "Namespaced",
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }
