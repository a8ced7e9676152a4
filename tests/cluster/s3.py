"""MinIO on loopback, and as much of an S3 client as it takes to look inside."""

import hashlib
import hmac
import os
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from ports import Port
from processes import background, wait_for

BUCKET = "lookalike"
USER, PASSWORD, REGION = "dummy-user", "dummy-password", "eu-west-1"


def signed(method, host, path, query="", service="s3", payload="UNSIGNED-PAYLOAD"):
    """The headers of Signature Version 4. The query must be sorted and escaped."""
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    headers = {"host": host, "x-amz-content-sha256": payload, "x-amz-date": now}
    names, lines = ";".join(headers), [f"{name}:{value}" for name, value in headers.items()]
    request = "\n".join([method, path, query, *lines, "", names, payload])
    scope = f"{now[:8]}/{REGION}/{service}/aws4_request"
    text = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    key = f"AWS4{PASSWORD}".encode()
    for part in [*scope.split("/"), text]:
        key = hmac.digest(key, part.encode(), "sha256")
    proof = f"Credential={USER}/{scope}, SignedHeaders={names}, Signature={key.hex()}"
    return headers | {"authorization": f"AWS4-HMAC-SHA256 {proof}"}


class S3:
    def __init__(self, address):
        self.address = address

    def call(self, method, name="", query=""):
        path = f"/{BUCKET}/{name}"
        with closing(HTTPConnection(self.address, timeout=60)) as connection:
            headers = signed(method, self.address, path, query)
            connection.request(method, f"{path}?{query}", headers=headers)
            response = connection.getresponse()
            body = response.read()
        if response.status >= 300:
            raise OSError(f"{method} {path}: {response.status} {body!r}")
        return body

    def limited_to(self, policy):
        """Variables with credentials that allow only what an IAM policy does."""
        body = urlencode({"Action": "AssumeRole", "Version": "2011-06-15", "Policy": policy})
        digest = hashlib.sha256(body.encode()).hexdigest()
        headers = signed("POST", self.address, "/", service="sts", payload=digest)
        headers["content-type"] = "application/x-www-form-urlencoded"
        with closing(HTTPConnection(self.address, timeout=60)) as connection:
            connection.request("POST", "/", body, headers)
            answer = ElementTree.fromstring(connection.getresponse().read())
        (found,) = answer.iterfind(".//{*}Credentials")
        return {
            "AWS_ACCESS_KEY_ID": found.findtext("{*}AccessKeyId"),
            "AWS_SECRET_ACCESS_KEY": found.findtext("{*}SecretAccessKey"),
            "AWS_SESSION_TOKEN": found.findtext("{*}SessionToken"),
        }

    def sizes(self, folder):
        """The objects of a folder, by name."""
        found = {}
        while True:
            after = quote(folder + max(found, default=""), safe="")
            query = f"list-type=2&prefix={quote(folder, safe='')}&start-after={after}"
            page = ElementTree.fromstring(self.call("GET", query=query))
            for entry in page.iterfind("{*}Contents"):
                name = entry.findtext("{*}Key").removeprefix(folder)
                found[name] = int(entry.findtext("{*}Size"))
            if page.findtext("{*}IsTruncated") != "true":
                return found


@contextmanager
def minio(folder):
    with closing(Port()) as port:
        command = ["minio", "server", "--quiet", f"--address={port.address}", f"{folder}/objects"]
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "MINIO_ROOT_USER": USER,
            "MINIO_ROOT_PASSWORD": PASSWORD,
            "MINIO_SITE_REGION": REGION,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }
        with background(command, environment) as process:
            s3 = S3(port.address)
            wait_for(lambda: s3.call("PUT") is not None, process)
            yield s3
