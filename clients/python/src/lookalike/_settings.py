"""Where the server is, and what to show it."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import grpc

from ._types import FilePath

_DEFAULT_ADDRESS = "127.0.0.1:50051"

CHANNEL_OPTIONS = [
    # gRPC's own back-off grows to two minutes, and would miss a server that has come back.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Pings find a server that vanished without closing the connection.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
]


@dataclass(frozen=True)
class Settings:
    target: str
    tls: grpc.ChannelCredentials | None
    metadata: tuple[tuple[str, str], ...] = field(repr=False)
    timeout: float | None
    retry_for: float
    max_image_bytes: int


def endpoint(
    address: str | None, ca: FilePath | None, cert: FilePath | None, key: FilePath | None
) -> tuple[str, grpc.ChannelCredentials | None]:
    address = address or os.environ.get("LOOKALIKE_SERVER") or _DEFAULT_ADDRESS
    if not address.startswith("https://"):
        if ca or cert or key:
            raise ValueError("certificates need an address that starts with https://")
        return address.removeprefix("http://").rstrip("/"), None
    if bool(cert) != bool(key):
        raise ValueError("give tls_client_cert and tls_client_key together")
    pems = [Path(path).read_bytes() if path else None for path in (ca, key, cert)]
    return address.removeprefix("https://").rstrip("/"), grpc.ssl_channel_credentials(*pems)


def authorization(key: str | None) -> tuple[tuple[str, str], ...]:
    key = (os.environ.get("LOOKALIKE_API_KEY", "") if key is None else key).strip()
    if not (key.isascii() and key.isprintable()):
        raise ValueError("a key is one line of printable ASCII")
    return (("authorization", f"Bearer {key}"),) if key else ()
