"""Rollouts of a cluster, by the real StatefulSet controller. The tests report the pods' states."""

import json
import re

import pytest
from cluster import Namespace
from processes import wait_for

SET = "lookalike-shard-0"
PORTS = {"grpc": 50051, "http": 8080, "health": 50052}


def install(namespace: Namespace, tag: str, **cluster: str) -> None:
    values = {"store": "s3://bucket/prefix", "minReadySeconds": 0, **cluster}
    image = {"repository": "lookalike", "tag": tag}
    namespace.install(f"{SET}-0", image=image, ports=PORTS, cluster=values)


def report(namespace: Namespace, replica: int, ready: bool) -> None:
    condition = {"type": "Ready", "status": str(ready)}
    patch = json.dumps({"status": {"phase": "Running", "conditions": [condition]}})
    command = ["patch", "pod", f"{SET}-{replica}", "--subresource=status", f"--patch={patch}"]
    wait_for(lambda: namespace.kubectl(*command))


def tags(namespace: Namespace) -> list[str]:
    pods = json.loads(namespace.kubectl("get", "pods", "--output=json"))["items"]
    return [pod["spec"]["containers"][0]["image"].split(":")[1] for pod in pods]


def settle(namespace: Namespace, **expected: int) -> None:
    """Waits until the controller has acted on the latest change, and reports this status."""

    def has_acted() -> bool:
        found = namespace.get("statefulset", SET)
        wanted = expected | {"observedGeneration": found["metadata"]["generation"]}
        return all(found["status"].get(name, 0) == value for name, value in wanted.items())

    wait_for(has_acted)


def start(namespace: Namespace, **cluster: str) -> None:
    install(namespace, "old", **cluster)
    for replica in range(2):
        report(namespace, replica, ready=True)
    settle(namespace, readyReplicas=2)


@pytest.mark.parametrize("policy", ["default", "Parallel"])
def test_the_last_ready_replica_is_kept_unless_the_policy_is_parallel(
    namespace: Namespace, policy: str
) -> None:
    cluster = {"podManagementPolicy": policy} if policy == "Parallel" else {}
    start(namespace, **cluster)
    report(namespace, 0, ready=False)
    settle(namespace, readyReplicas=1)
    install(namespace, "new", **cluster)
    if policy == "Parallel":
        settle(namespace, readyReplicas=0)
        return
    settle(namespace, readyReplicas=1)
    assert tags(namespace) == ["old", "old"]

    report(namespace, 0, ready=True)
    settle(namespace, readyReplicas=1, updatedReplicas=1)
    assert tags(namespace) == ["old", "new"]
    report(namespace, 1, ready=True)
    wait_for(lambda: tags(namespace) == ["new", "new"])


def test_a_parallel_release_upgrades_and_changes_its_policy_as_the_notes_say(
    namespace: Namespace,
) -> None:
    start(namespace, podManagementPolicy="Parallel")
    pods = [namespace.get("pod", f"{SET}-{replica}")["metadata"]["uid"] for replica in range(2)]
    install(namespace, "old")
    (step,) = re.findall(r"kubectl --namespace \S+ (delete .*)", namespace.notes)
    namespace.kubectl(*step.split())
    install(namespace, "old")
    assert "delete" not in namespace.notes
    assert namespace.get("statefulset", SET)["spec"]["podManagementPolicy"] == "OrderedReady"
    settle(namespace, readyReplicas=2, updatedReplicas=2)
    assert pods == [namespace.get("pod", f"{SET}-{n}")["metadata"]["uid"] for n in range(2)]
