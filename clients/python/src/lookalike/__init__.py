"""A client for Lookalike, the image search server."""

from ._async_client import AsyncClient
from ._client import Client
from ._types import (
    Attributes,
    Code,
    Collection,
    Content,
    Encoded,
    Error,
    Failure,
    Group,
    Hit,
    Hits,
    Id,
    Item,
    Model,
    Picture,
    Query,
    Report,
    SkipReason,
    StoredItem,
)

__all__ = [
    "AsyncClient",
    "Attributes",
    "Client",
    "Code",
    "Collection",
    "Content",
    "Encoded",
    "Error",
    "Failure",
    "Group",
    "Hit",
    "Hits",
    "Id",
    "Item",
    "Model",
    "Picture",
    "Query",
    "Report",
    "SkipReason",
    "StoredItem",
]
