"""The chart, installed on a real API server, and its pod, run with the real binary."""

import json
import re
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import kubelet
import pytest
from cluster import CHART, Namespace
from image import lookalike
from processes import Failed, run, wait_for

CODES_ONLY = ["none"]


def test_the_default_pod_needs_a_key_stops_gracefully_and_keeps_its_data(
    namespace: Namespace, tmp_path: Path, picture: Path
) -> None:
    pod = namespace.install()
    keys = namespace.secret("lookalike-keys")
    with kubelet.start(namespace, pod, tmp_path) as container:
        server = f"--server=http://{container.address('grpc')}"
        with pytest.raises(Failed, match="key"):
            lookalike("list", server)
        with pytest.raises(Failed, match="read-only"):
            lookalike("add", picture, server, key=keys["read-key"])
        lookalike("add", picture, server, key=keys["api-key"])

        container.process.terminate()
        wait_for(lambda: not container.passes("readinessProbe"))
        assert container.passes("livenessProbe")
        assert str(picture) in lookalike("list", server, key=keys["read-key"])
        assert container.process.wait(pod["spec"]["terminationGracePeriodSeconds"]) == 0

    with kubelet.start(namespace, pod, tmp_path):
        hit = json.loads(lookalike("search", picture, "--json", server, key=keys["read-key"]))
        assert (hit["id"], hit["distance"]) == (str(picture), 0)


def test_probes_pass_when_clients_need_a_certificate(namespace: Namespace, tmp_path: Path) -> None:
    ours, theirs = (namespace.add_certificate(tmp_path / name) for name in ["server", "clients"])
    tls = {"secret": "server", "clientCaSecret": "clients"}
    pod = namespace.install(models=CODES_ONLY, auth={"keys": False}, tls=tls)
    with kubelet.start(namespace, pod, tmp_path) as container:
        server = [f"--server=https://{container.address('grpc')}", f"--tls-ca={ours}/ca.crt"]
        identity = [f"--tls-client-cert={theirs}/tls.crt", f"--tls-client-key={theirs}/tls.key"]
        lookalike("collection", "list", *server, *identity)
        with pytest.raises(Failed):
            lookalike("collection", "list", *server)
    assert [file.name for file in (tmp_path / "etc/lookalike/client-ca").iterdir()] == ["ca.crt"]


def test_an_existing_secret_and_further_options_reach_the_server(
    namespace: Namespace, tmp_path: Path, silent_port: int
) -> None:
    keys = {"api-key": "the-old-key-of-writers\nthe-new-key-of-writers\n", "read-key": "r" * 16}
    metadata = {"name": "mine"}
    namespace.apply(
        {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": keys}
    )
    pod = namespace.install(
        models=CODES_ONLY,
        auth={"existingSecret": "mine"},
        otlpEndpoint=f"http://127.0.0.1:{silent_port}",
        extraArgs=["--max-calls=8"],
        extraEnv=[{"name": "LOOKALIKE_LOG", "value": "warn"}],
    )
    with kubelet.start(namespace, pod, tmp_path) as container:
        for key in keys["api-key"].split():
            lookalike("collection", "list", f"--server={container.address('grpc')}", key=key)


def test_a_server_is_open_when_that_is_asked_for(namespace: Namespace, tmp_path: Path) -> None:
    auth = {"keys": False, "allowUnauthenticated": True}
    pod = namespace.install(models=CODES_ONLY, auth=auth, listenAddress="127.0.0.1")
    with kubelet.start(namespace, pod, tmp_path) as container:
        assert "--allow-unauthenticated" in container.spec["args"]
        lookalike("collection", "list", f"--server={container.address('grpc')}")


def test_shards_and_an_encoder_serve_each_other_over_mutual_tls(
    namespace: Namespace, tmp_path: Path, picture: Path
) -> None:
    ours = namespace.add_certificate(tmp_path / "nodes")
    cluster = {"store": f"file://{tmp_path}/bucket", "shards": 2, "encoders": {"count": 1}}
    values = {"cluster": cluster, "tls": {"secret": "nodes", "clientCaSecret": "nodes"}}
    namespace.install("lookalike-shard-1-0", **values)
    hosts = {"shard-0": "127.0.0.2", "shard-1": "127.0.0.1", "encoder": "127.0.0.3"}
    with ExitStack() as stack:
        nodes = {}
        for role, host in hosts.items():
            pod = wait_for(partial(namespace.get, "pod", f"lookalike-{role}-0"))
            (spec,) = pod["spec"]["containers"]
            assert ("--model=none" in spec["args"]) == (role != "encoder")
            # In place of the cluster's DNS.
            name, peers = (
                rf"=lookalike-headless\.{namespace.name}\.svc(:\d+)",
                r"\1,".join(hosts.values()),
            )
            spec["args"] = [re.sub(name, rf"={peers}\1", argument) for argument in spec["args"]]
            assert not any("headless" in argument for argument in spec["args"])
            nodes[role] = stack.enter_context(kubelet.start(namespace, pod, tmp_path / role, host))

        server = [f"--server=https://{nodes['shard-1'].address('grpc')}", f"--tls-ca={ours}/ca.crt"]
        server += [f"--tls-client-cert={ours}/tls.crt", f"--tls-client-key={ours}/tls.key"]
        key = namespace.secret("lookalike-keys")["api-key"]
        wait_for(lambda: lookalike("add", picture, *server, key=key))
        assert json.loads(lookalike("search", picture, "--json", *server, key=key))["distance"] == 0

    wait_for(lambda: namespace.get("pdb", "lookalike-shard-0")["status"]["expectedPods"] == 2)
    with pytest.raises(Failed, match="keeps its number of shards"):
        namespace.install(cluster=cluster | {"shards": 3})


def test_an_upgrade_keeps_the_generated_keys(namespace: Namespace) -> None:
    namespace.install()
    keys = namespace.secret("lookalike-keys")
    assert keys["api-key"] != keys["read-key"]
    namespace.install(models=CODES_ONLY)
    assert namespace.secret("lookalike-keys") == keys


def test_the_services_and_the_budget_find_the_pod(namespace: Namespace) -> None:
    pod = namespace.install()
    ports = {port["name"] for port in pod["spec"]["containers"][0]["ports"]}
    for name in ["lookalike", pod["spec"]["subdomain"]]:
        service = namespace.get("service", name)["spec"]
        assert service["selector"].items() <= pod["metadata"]["labels"].items()
        assert {port["targetPort"] for port in service["ports"]} <= ports
    wait_for(lambda: namespace.get("poddisruptionbudget")["status"]["expectedPods"] == 1)


def test_the_gpu_pod_asks_for_a_gpu_and_the_cuda_image(namespace: Namespace) -> None:
    runtime = {"metadata": {"name": "nvidia"}, "handler": "nvidia"}
    namespace.apply({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", **runtime})
    pod = namespace.install(gpu={"enabled": True, "runtimeClassName": "nvidia"})["spec"]
    (container,) = pod["containers"]
    assert pod["runtimeClassName"] == "nvidia"
    assert "nvidia.com/gpu" in [toleration["key"] for toleration in pod["tolerations"]]
    assert container["resources"]["limits"] == {"cpu": "2", "memory": "4Gi", "nvidia.com/gpu": "1"}
    assert container["image"].endswith("-cuda")
    assert "--device=cuda" in container["args"]


def test_the_namespace_would_refuse_a_pod_that_is_not_restricted(namespace: Namespace) -> None:
    with pytest.raises(Failed, match="violates PodSecurity"):
        namespace.kubectl("run", "plain", "--image=lookalike")


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ("image.repository=", "set image.repository"),
        ("auth.keys=false", "would leave the server open"),
        ("auth.keys=false,tls.secret=a", "would leave the server open"),
        ("auth.allowUnauthenticated=true", "has no effect"),
        ("tls.clientCaSecret=a", "needs tls.secret"),
        ("tls.secret=a,tls.clientCaSecret=b,monitoring.serviceMonitor=true", "a certificate too"),
        ("monitoring.alerts=true", "needs monitoring.serviceMonitor"),
        ("gpu.enabled=true,models={dinov2-small-fast}", "CPU only"),
        ("tls.secretName=a", "secretName"),
        ("cluster.shards=2", "need cluster.store"),
        ("replicas=2", "replicas"),
    ],
)
def test_unsafe_or_misspelt_values_are_refused(values: str, reason: str) -> None:
    with pytest.raises(Failed, match=reason):
        run("helm", "template", CHART, "--set=image.repository=lookalike", f"--set={values}")
