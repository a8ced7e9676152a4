"""What the clients take and give."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, Union

import grpc

if TYPE_CHECKING:
    import numpy as np
    import PIL.Image


class Code(bytes):
    """A packed code. Plain `bytes` are taken for a picture file."""

    def __repr__(self) -> str:
        return f"Code.fromhex({self.hex()!r})"


@dataclass(frozen=True, slots=True)
class Id:
    """A stored item, as a query. A plain `str` is taken for a path."""

    id: str


FilePath: TypeAlias = str | os.PathLike[str]
Array: TypeAlias = "np.ndarray[Any, Any]"
Picture: TypeAlias = Union[FilePath, bytes, "PIL.Image.Image"]
Content: TypeAlias = Picture | Code | Array
Query: TypeAlias = Content | Id
Attributes: TypeAlias = Mapping[str, str | float | bool | Sequence[str]]
SkipReason: TypeAlias = Literal["not a picture", "hidden", "system folder", "excluded", "hard link"]


class Error(Exception):
    """Raised when a call fails, and returned for an item or a query that failed alone."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code.name}: {self.message}"


@dataclass(slots=True)
class Item:
    """A picture or a code to insert. It replaces any item with its id."""

    id: str
    content: Content
    attributes: Attributes | None = None


@dataclass(slots=True)
class StoredItem:
    id: str
    code: Code
    attributes: dict[str, Any]
    thumbnail: bytes | None = field(default=None, repr=False)
    """A JPEG, if it was asked for and the collection kept one."""


@dataclass(slots=True)
class Hit:
    id: str
    distance: int
    attributes: dict[str, Any]
    score: float | None = None
    """Only with `rerank`. Higher is nearer."""


class Hits(list[Hit]):
    """The nearest first."""

    flat: bool = False
    """The query is blank or of one colour, so it matches every other such picture."""
    missing_shards: frozenset[int] = frozenset()
    """With `allow_partial`, the shards whose items were not searched."""


@dataclass(slots=True)
class Encoded:
    code: Code
    flat: bool
    fingerprint: str


@dataclass(slots=True)
class Failure:
    id: str
    error: Error


@dataclass(slots=True)
class Report:
    """What became of the items of a write."""

    stored: int = 0
    unchanged: int = 0
    """Files that `add` found to be stored already."""
    failures: list[Failure] = field(default_factory=list)
    flat: list[str] = field(default_factory=list)
    """Pictures that were stored, but are blank or of one colour."""
    copies: dict[str, str] = field(default_factory=dict)
    """Each id that `skip_copies` left out, with the id of what it is a copy of."""
    replaced: dict[str, str] = field(default_factory=dict)
    """Each id that `skip_copies` deleted, with the id of the better copy that took its place."""
    skipped: Counter[SkipReason] = field(default_factory=Counter)
    """The entries that `add` left out of its walk. A folder counts once."""


@dataclass(slots=True)
class Source:
    """The file that an item was made from. The picture's size is the upright one."""

    width: int
    height: int
    size_bytes: int
    sha256: bytes = field(repr=False)


class Region(NamedTuple):
    """A part of an upright picture, as fractions of its width and height."""

    left: float
    top: float
    right: float
    bottom: float


@dataclass(slots=True)
class Match:
    """A stored copy or edit of a picture."""

    id: str
    kind: Literal["copy", "edit"]
    score: float
    """How well the shared part agrees, from 0 to 1."""
    distance: int
    attributes: dict[str, Any]
    query_region: Region | None
    """Where the shared part lies in the picture that was sent. A bare hash has no regions."""
    item_region: Region | None
    mirrored: bool
    source: Source | None


class Matches(list[Match]):
    """The best first. It is empty if the picture has not been seen."""

    flat: bool = False
    """The picture is blank or of one colour."""
    quality: int | None = None
    """With the model `pdq`, the hash's quality from 0 to 100."""
    unverified_ids: tuple[str, ...] = ()
    """Items with near codes that have no thumbnail to verify."""


@dataclass(slots=True)
class Group:
    """Duplicates, with the best file first. Each distance and score is against that one."""

    kind: Literal["copy", "edit", "similar"]
    ids: list[str]
    distances: list[int]
    scores: list[float] = field(default_factory=list)
    sources: list[Source | None] = field(default_factory=list)


@dataclass(slots=True)
class Collection:
    name: str
    bits: int
    count: int
    model: str | None
    fingerprint: str | None
    aliases: list[str]
    attribute_names: list[str]
    thumbnails: bool


@dataclass(slots=True)
class Model:
    name: str
    bits: int
    fingerprint: str
