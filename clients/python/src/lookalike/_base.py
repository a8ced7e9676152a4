"""What the two clients have that never waits."""

import copy
import os
from typing import ClassVar, Self

from ._connection import Connection
from ._settings import Settings, authorization, endpoint
from ._transport import Transport
from ._types import FilePath


class Base:
    _transport: ClassVar[type[Transport]]

    def __init__(
        self,
        address: str | None = None,
        *,
        collection: str | None = None,
        api_key: str | None = None,
        tls_ca: FilePath | None = None,
        tls_client_cert: FilePath | None = None,
        tls_client_key: FilePath | None = None,
        timeout: float | None = None,
        retry_for: float = 30,
        max_image_bytes: int = 128 << 20,
    ) -> None:
        """Connects on first use.

        Args:
            address: `host:port`, or `https://host:port` for TLS. By default `LOOKALIKE_SERVER`, or
                else `127.0.0.1:50051`.
            collection: By default `LOOKALIKE_COLLECTION`, or else `default`.
            api_key: By default `LOOKALIKE_API_KEY`.
            tls_ca: A PEM file of the authority to trust, in place of gRPC's public ones.
            tls_client_cert: With `tls_client_key`, the PEM files for mutual TLS.
            timeout: Seconds allowed to each attempt of a call that is not a stream.
            retry_for: Seconds for which to keep trying a server that is down or busy.
            max_image_bytes: The server's `--max-image-bytes`.
        """
        target, tls = endpoint(address, tls_ca, tls_client_cert, tls_client_key)
        settings = Settings(
            target, tls, authorization(api_key), timeout, retry_for, max_image_bytes
        )
        self._connection = Connection(self._transport(settings), settings)
        self._collection = collection or os.environ.get("LOOKALIKE_COLLECTION") or "default"

    def using(self, collection: str) -> Self:
        """A client of another collection, which shares this one's connection and sequence."""
        other = copy.copy(self)
        other._collection = collection
        return other

    @property
    def sequence(self) -> int:
        """The greatest sequence number seen. Every read sees the writes up to it.

        Set it to another client's to see that one's writes, or to 0 after a restore.
        """
        return self._connection.sequence

    @sequence.setter
    def sequence(self, sequence: int) -> None:
        self._connection.sequence = sequence
