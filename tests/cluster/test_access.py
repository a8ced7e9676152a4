"""Reaching the bucket: profiles, authorities and policies, and what is said when that fails."""

import json
import re
import ssl
from contextlib import closing
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote

import certificates
import grpc
import pytest
from faults import Listener, Proxy
from ledger import Ledger, refusal
from nodes import DEADLINE_SECONDS, ROOT, confined, start
from s3 import BUCKET, PASSWORD, REGION, USER

KEYS = f"aws_access_key_id = {USER}\naws_secret_access_key = {PASSWORD}\n"


def documented_policy(site):
    (text,) = re.findall(r"```json\n(.*?)```", (ROOT / "docs/cluster.md").read_text(), re.DOTALL)
    return json.loads(
        text.replace("photos/index", f"photos/{site.prefix}").replace("photos", BUCKET)
    )


def last_words(node):
    """What a node that cannot start says, which must be little."""
    node.launch()
    assert node.process.wait(DEADLINE_SECONDS) != 0
    lines = node.log.read_text().splitlines()
    node.log.unlink()
    assert len(lines) <= 3, lines
    return lines[-1]


def with_profile(site, config):
    """A node that has nothing but a profile to go by."""
    node, home = site.node(), site.folder / "home"
    (home / ".aws").mkdir(parents=True, exist_ok=True)
    (home / ".aws/credentials").write_text(f"[keys]\n{KEYS}")
    place = f"region = {REGION}\nendpoint_url = http://{site.s3.address}"
    (home / ".aws/config").write_text(f"[profile ours]\n{place}\n{config}")
    node.environment = confined(site.s3.address) | {"HOME": str(home), "AWS_PROFILE": "ours"}
    return node


def test_the_documented_policy_is_enough_and_its_reading_half_takes_a_backup(site):
    policy = documented_policy(site)
    node = site.node()
    node.environment |= site.s3.limited_to(json.dumps(policy))
    ledger = Ledger(*start(node))
    # Enough for an upload in several parts.
    for part in range(2):
        node.call(
            "Insert", items=[{"id": f"{part}{n:0999}", "code": bytes(8)} for n in range(9000)]
        )
    node.call("Compact")
    assert site.is_reclaimed(ledger.sequence)
    node.wipe()
    assert start(node)[0].call("GetCollection").count == 18_000 + len(ledger.codes)

    policy["Statement"][1]["Action"] = ["s3:GetObject"]
    reader = site.s3.limited_to(json.dumps(policy))
    site.command("backup", site.folder / "all.tar", f"--store={site.url}", **reader)


@pytest.mark.parametrize("action", ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"])
def test_a_missing_permission_is_named_at_the_start(site, action):
    policy = documented_policy(site)
    policy["Statement"][1]["Action"].remove(action)
    node = site.node()
    node.environment |= site.s3.limited_to(json.dumps(policy))
    assert re.search("AccessDenied.*must allow", last_words(node))


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("AWS_REGION", "us-west-2", "region is wrong.*set AWS_REGION"),
        ("AWS_SECRET_ACCESS_KEY", "another", "SignatureDoesNotMatch.*check the credentials"),
        ("AWS_PROFILE", "misspelt", "misspelt.*such a profile"),
        ("AWS_CA_BUNDLE", "/dev/null", "/dev/null.*PEM"),
    ],
)
def test_a_wrong_setting_is_said_once_with_its_cause(site, variable, value, words):
    node = site.node()
    node.environment |= {"HOME": str(site.folder), variable: value}
    assert re.search(words, last_words(node))


def test_a_fault_that_begins_later_is_logged_once(site):
    (node,) = start(site.node(checkpoint_interval=600, proxied=True))
    ledger = Ledger(node)
    lines = len(node.log.read_text().splitlines())
    body = b"<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>"
    node.proxy.refusal = b"HTTP/1.1 503 No\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body)
    for _ in range(2):
        assert "SlowDown" in refusal(grpc.StatusCode.UNAVAILABLE, ledger.put, node, "refused")
    (line,) = node.log.read_text().splitlines()[lines:]
    assert "SlowDown: Reduce your request rate" in line


@pytest.mark.parametrize("way", ["keys", "process"])
def test_a_profile_gives_the_region_and_the_credentials(site, way):
    answer = site.folder / "answer.json"
    answer.write_text(json.dumps({"Version": 1, "AccessKeyId": USER, "SecretAccessKey": PASSWORD}))
    config = {
        "keys": KEYS,
        "process": f"credential_process = /bin/cat {answer}\n",
    }
    (node,) = start(with_profile(site, config[way]))
    Ledger(node).check(node)


def test_a_profile_assumes_a_role(site):
    """MinIO's token service takes only forms, so a mock takes the query that Amazon's does."""
    role, asked = "arn:aws:iam::123456789012:role/nodes", []
    key, secret, token = site.s3.limited_to(json.dumps(documented_policy(site))).values()
    answer = (
        f"<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>{key}</AccessKeyId>"
        f"<SecretAccessKey>{secret}</SecretAccessKey><SessionToken>{token}</SessionToken>"
        "<Expiration>2100-01-01T00:00:00Z</Expiration>"
        "</Credentials></AssumeRoleResult></AssumeRoleResponse>"
    ).encode()

    class Tokens(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append((unquote(self.path), self.headers["authorization"]))
            self.send_response(200)
            self.send_header("content-length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

    tokens = site.enter_context(closing(Listener(Tokens)))
    node = with_profile(site, f"role_arn = {role}\nsource_profile = keys\n")
    node.environment["AWS_ENDPOINT_URL_STS"] = f"http://{tokens.address}"
    Ledger(*start(node)).check(node)
    ((query, authorization),) = asked
    assert f"RoleArn={role}" in query and f"Credential={USER}/" in authorization


def test_a_private_authority_is_trusted_only_with_its_bundle(site):
    issued = certificates.issue(site.folder / "bucket")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(issued / "tls.crt", issued / "tls.key")
    proxy = site.enter_context(closing(Proxy(site.s3.address, tls)))
    node = site.node()
    node.environment["AWS_ENDPOINT_URL"] = f"https://{proxy.address}"
    assert "AWS_CA_BUNDLE" in last_words(node)
    node.environment["AWS_CA_BUNDLE"] = str(issued / "ca.crt")
    Ledger(*start(node)).check(node)
