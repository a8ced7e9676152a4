"""`az://` and `gs://` on emulators, which two variables name."""

import base64
import email.utils
import hmac
import json
import os
import uuid
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, quote, unquote, urlsplit

import pytest
from faults import Listener
from ledger import Ledger
from nodes import confined, introduce, start
from ports import Port
from processes import background, wait_for

ACCOUNT, KEY = "dummy", base64.b64encode(b"dummy-key").decode()


def program(variable):
    return os.environ.get(variable) or pytest.skip(f"{variable} is not set")


def call(address, method, path, body=None, headers=None):
    with closing(HTTPConnection(address, timeout=60)) as connection:
        connection.request(method, path, body, headers or {})
        return connection.getresponse().status < 300


@contextmanager
def azure(port):
    command = [program("LOOKALIKE_TEST_AZURITE"), f"--blobPort={port.number}", "--silent"]
    command += ["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck"]
    headers = {"x-ms-date": email.utils.formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
    lines = ["PUT", *[""] * 11, *(f"{name}:{value}" for name, value in headers.items())]
    text = "\n".join([*lines, f"/{ACCOUNT}/{ACCOUNT}/bucket", "restype:container"])
    proof = base64.b64encode(hmac.digest(base64.b64decode(KEY), text.encode(), "sha256")).decode()
    headers["authorization"] = f"SharedKey {ACCOUNT}:{proof}"
    path = f"/{ACCOUNT}/bucket?restype=container"
    variables = {"PATH": os.environ["PATH"], "AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}
    with background(command, variables) as process:
        wait_for(lambda: call(port.address, "PUT", path, headers=headers), process)
        yield {
            "LOOKALIKE_STORE": "az://bucket/prefix",
            "AZURE_STORAGE_ACCOUNT_NAME": ACCOUNT,
            "AZURE_STORAGE_ACCOUNT_KEY": KEY,
            "AZURE_STORAGE_ENDPOINT": f"http://{port.address}/{ACCOUNT}",
        }


class Translation(BaseHTTPRequestHandler):
    """The client speaks Google's XML API, and the emulator only the JSON API, but for reads."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def translate(self):
        url = urlsplit(self.path)
        name, query = quote(unquote(url.path)[len("/bucket/") :], safe=""), parse_qs(url.query)
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        method, path, headers = self.command, f"/storage/v1/b/bucket/o/{name}", {}
        if method == "PUT":
            method, path = "POST", f"/upload/storage/v1/b/bucket/o?uploadType=multipart&name={name}"
            # The emulator checks conditions only in this kind of upload.
            edge = b"--" + uuid.uuid4().hex.encode()
            body = b"%s\r\n\r\n{}\r\n%s\r\n\r\n%s\r\n%s--" % (edge, edge, body, edge)
            headers = {"content-type": f"multipart/related; boundary={edge[2:].decode()}"}
            if generation := self.headers["x-goog-if-generation-match"]:
                path += f"&ifGenerationMatch={generation}"
        elif "list-type" in query:
            path = f"/storage/v1/b/bucket/o?prefix={quote(query['prefix'][0], safe='')}"
        elif method != "DELETE":
            path = f"/download{path}?alt=media"
            headers = {"range": self.headers["range"]} if "range" in self.headers else {}
        with closing(HTTPConnection(self.server.upstream, timeout=60)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            content, headers = response.read(), dict(response.getheaders())
        if "list-type" in query:
            entry = "<Contents><Key>{name}</Key><Size>{size}</Size>"
            entry += "<LastModified>{updated}</LastModified></Contents>"
            entries = "".join(entry.format(**one) for one in json.loads(content).get("items", []))
            content = f"<ListBucketResult>{entries}</ListBucketResult>".encode()
        elif self.command == "PUT" and response.status == 200:
            made = json.loads(content)
            headers |= {"ETag": made["etag"], "X-Goog-Generation": made["generation"]}
        headers.pop("Transfer-Encoding", None)
        if method != "HEAD":
            headers["Content-Length"] = len(content)
        self.send_response_only(response.status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_DELETE = translate


@contextmanager
def google(port):
    command = [program("LOOKALIKE_TEST_FAKE_GCS"), "-scheme=http", "-backend=memory"]
    command += ["-host=127.0.0.1", f"-port={port.number}", "-log-level=error"]
    with background(command, {}) as process, closing(Listener(Translation)) as front:
        front.upstream, bucket = port.address, json.dumps({"name": "bucket"})
        wait_for(lambda: call(port.address, "POST", "/storage/v1/b", bucket), process)
        yield {
            "LOOKALIKE_STORE": "gs://bucket/prefix",
            "GOOGLE_BASE_URL": f"http://{front.address}",
            "GOOGLE_BEARER_TOKEN": "dummy",
            "GOOGLE_DISABLE_BULK_DELETE": "true",
        }


@pytest.mark.parametrize(("emulator", "messages"), [(azure, 4), (google, 1)])
def test_a_cluster_writes_checkpoints_reclaims_and_restores(site, emulator, messages):
    with closing(Port()) as port, emulator(port) as variables:
        nodes = introduce([site.single(f"--shard={shard}/2") for shard in range(2)])
        for node in nodes:
            node.environment = variables | confined(port.address)
        ledger = Ledger(start(*nodes)[0])
        with ledger.traffic(nodes):
            ledger.await_writes(20)
        # Four are enough for an upload in several parts, which the JSON API does not have.
        nodes[0].call("CreateCollection", name="large", bits=64)
        for part in range(messages):
            items = [{"id": f"{part}{n:0999}", "code": bytes(8)} for n in range(9000)]
            nodes[0].call("Insert", collection="large", items=items)
        nodes[1].call("Compact")
        for number in range(5):
            ledger.delete(nodes[0], f"first-{number}")
        for node in nodes:
            node.wipe()
        ledger.check(*start(*nodes))
        assert nodes[0].call("GetCollection", name="large").count == 9000 * messages
