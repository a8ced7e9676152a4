"""A real Prometheus scrapes the pod as the ServiceMonitor says, and runs the rules and panels."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import urlopen

import kubelet
import pytest
from cluster import Namespace, Object
from image import lookalike
from processes import Failed, background, free_ports, wait_for


@dataclass
class Prometheus:
    address: str

    def ask(self, path: str, **parameters: str) -> Any:
        with urlopen(f"http://{self.address}/api/v1/{path}?{urlencode(parameters)}") as response:
            return json.load(response)["data"]

    def query(self, expression: str) -> list[Object]:
        return self.ask("query", query=expression)["result"]

    def alerts(self) -> list[str]:
        return [alert["labels"]["alertname"] for alert in self.ask("alerts")["alerts"]]


def scrape_config(namespace: Namespace, container: kubelet.Container, folder: Path) -> Object:
    """What the Prometheus Operator makes of the ServiceMonitor."""

    def file(reference: Object) -> str:
        path = folder / f"{reference['name']}-{reference['key']}"
        path.write_text(namespace.secret(reference["name"])[reference["key"]])
        return str(path)

    monitor = namespace.get("servicemonitor")["spec"]
    (endpoint,) = monitor["endpoints"]
    selector = ",".join(map("=".join, monitor["selector"]["matchLabels"].items()))
    (service,) = json.loads(namespace.kubectl("get", "services", "-l", selector, "-ojson"))["items"]
    (port,) = [port for port in service["spec"]["ports"] if port["name"] == endpoint["port"]]
    labels = {"namespace": namespace.name, "service": service["metadata"]["name"]}
    tls = endpoint["tlsConfig"]
    return {
        "job_name": service["metadata"]["labels"][monitor["jobLabel"]],
        "scrape_interval": endpoint["interval"],
        "scheme": endpoint["scheme"],
        "metrics_path": endpoint["path"],
        "authorization": {"credentials_file": file(endpoint["authorization"]["credentials"])},
        "tls_config": {
            "server_name": tls["serverName"],
            "ca_file": file(tls["ca"]["secret"]),
            "cert_file": file(tls["cert"]["secret"]),
            "key_file": file(tls["keySecret"]),
        },
        "static_configs": [{"targets": [container.address(port["targetPort"])], "labels": labels}],
    }


@contextmanager
def start_prometheus(scrape: Object, rules: Object, folder: Path) -> Iterator[Prometheus]:
    (folder / "rules.yaml").write_text(json.dumps(rules))
    config = {
        "global": {"evaluation_interval": "1s"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": [scrape],
    }
    (folder / "prometheus.yaml").write_text(json.dumps(config))
    prometheus = Prometheus(f"127.0.0.1:{free_ports(1)[0]}")
    command = [
        "prometheus",
        f"--config.file={folder}/prometheus.yaml",
        f"--storage.tsdb.path={folder}/series",
        f"--web.listen-address={prometheus.address}",
    ]
    with background(command) as process:
        wait_for(lambda: prometheus.query("count_over_time(lookalike_ready[1m]) > 1"), process)
        yield prometheus


def panel_queries(namespace: Namespace) -> list[str]:
    dashboard = json.loads(
        namespace.get("configmap", "lookalike-dashboard")["data"]["lookalike.json"]
    )
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    return [re.sub(r"\$\w+", ".*", query.replace("$__rate_interval", "1m")) for query in queries]


def test_every_panel_and_rule_finds_its_series_and_an_outage_raises_an_alert(
    namespace: Namespace, tmp_path: Path, picture: Path
) -> None:
    ours, theirs = (namespace.add_certificate(tmp_path / name) for name in ["server", "clients"])
    identity = {
        "cert": {"secret": {"name": "clients", "key": "tls.crt"}},
        "keySecret": {"name": "clients", "key": "tls.key"},
    }
    everything = dict.fromkeys(["serviceMonitor", "alerts", "dashboard"], True)
    pod = namespace.install(
        tls={"secret": "server", "clientCaSecret": "clients"},
        monitoring={**everything, "interval": "1s", "tlsConfig": identity},
    )
    rules = namespace.get("prometheusrule")["spec"]
    with kubelet.start(namespace, pod, tmp_path) as container:
        server = [f"--server=https://{container.address('grpc')}", f"--tls-ca={ours}/ca.crt"]
        server += [f"--tls-client-cert={theirs}/tls.crt", f"--tls-client-key={theirs}/tls.key"]
        key = namespace.secret("lookalike-keys")["api-key"]
        lookalike("add", picture, *server, key=key)
        lookalike("search", picture, *server, key=key)
        with pytest.raises(Failed, match="absent"):
            lookalike("list", "--collection=absent", *server, key=key)

        scrape = scrape_config(namespace, container, tmp_path)
        with start_prometheus(scrape, rules, tmp_path) as prometheus:
            for query in panel_queries(namespace):
                assert prometheus.query(query), query
            for rule in rules["groups"][0]["rules"]:
                # A healthy server has no series for the codes of its own failures.
                expression = re.sub(r', code=~?"[A-Z_|]+"', "", rule["expr"])
                selectors = re.findall(r"lookalike_\w+\{.*?\}", expression)
                assert selectors and all(map(prometheus.query, selectors)), expression

            wait_for(lambda: not prometheus.alerts())
            container.process.kill()
            assert wait_for(prometheus.alerts) == ["LookalikeDown"]
            groups = prometheus.ask("rules")["groups"]
            assert {rule["health"] for group in groups for rule in group["rules"]} == {"ok"}
