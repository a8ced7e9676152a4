"""Conversions between messages and the package's own types."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import grpc
from google.protobuf.struct_pb2 import Struct, Value

from ._types import (
    Attributes,
    Code,
    Collection,
    Encoded,
    Error,
    Failure,
    Group,
    Hit,
    Match,
    Matches,
    Region,
    Source,
    StoredItem,
)
from .v1 import lookalike_pb2 as pb

_STATUS_CODES = {code.value[0]: code for code in grpc.StatusCode}
_KINDS: dict[int, Literal["copy", "edit", "similar"]] = {
    pb.DuplicateGroup.KIND_COPY: "copy",
    pb.DuplicateGroup.KIND_EDIT: "edit",
}


def invalid(message: str) -> Error:
    return Error(grpc.StatusCode.INVALID_ARGUMENT, message)


def check_id(id: object) -> None:
    """Refuses what a message cannot carry. The other rules are the server's."""
    if not isinstance(id, str):
        raise invalid(f"an id is a str, not {type(id).__name__}")
    try:
        id.encode()
    except UnicodeEncodeError:
        raise invalid(f"the id {id!r} is not valid Unicode") from None


def struct(attributes: Attributes) -> Struct:
    struct = Struct()
    for name, value in attributes.items():
        try:
            # NumPy's scalars and arrays turn into Python's.
            struct[name] = value.tolist() if hasattr(value, "tolist") else value
        except (TypeError, ValueError, OverflowError):
            raise invalid(
                f"the attribute {name!r} cannot be this {type(value).__name__}; "
                "use a string, a number, a boolean or a list of strings"
            ) from None
    return struct


def _value(value: Value) -> Any:
    match value.WhichOneof("kind"):
        case "string_value":
            return value.string_value
        case "number_value":
            number = value.number_value
            return int(number) if number.is_integer() else number
        case "bool_value":
            return value.bool_value
        case _:
            return [element.string_value for element in value.list_value.values]


def _attributes(owner: pb.Hit | pb.Item | pb.Match) -> dict[str, Any]:
    if not owner.HasField("attributes"):
        return {}
    fields = owner.attributes.fields
    return {name: _value(fields[name]) for name in sorted(fields)}


def error(error: pb.Error) -> Error:
    return Error(_STATUS_CODES.get(error.code, grpc.StatusCode.UNKNOWN), error.message)


def failures(
    errors: Iterable[pb.ItemError], sent: Sequence[pb.Item | pb.AttributeUpdate | pb.Renaming]
) -> list[Failure]:
    """The ids come from the request, since a long reply leaves them out."""
    return [Failure(sent[failed.index].id, error(failed.error)) for failed in errors]


def encoded(result: pb.EncodeResult, fingerprint: str) -> Encoded | Error:
    if result.HasField("error"):
        return error(result.error)
    return Encoded(Code(result.code), result.flat, fingerprint)


def hit(hit: pb.Hit) -> Hit:
    return Hit(hit.id, hit.distance, _attributes(hit), hit.score if hit.HasField("score") else None)


def item(item: pb.Item) -> StoredItem:
    return StoredItem(item.id, Code(item.code), _attributes(item), item.thumbnail or None)


def _source(source: pb.Source) -> Source | None:
    if not source.width:
        return None
    return Source(source.width, source.height, source.size_bytes, source.sha256)


def _region(match: pb.Match, name: Literal["query_region", "item_region"]) -> Region | None:
    region = getattr(match, name)
    return (
        Region(*(getattr(region, side) for side in Region._fields))
        if match.HasField(name)
        else None
    )


def _match(match: pb.Match) -> Match:
    return Match(
        id=match.id,
        kind="copy" if match.kind == pb.DuplicateGroup.KIND_COPY else "edit",
        score=match.score,
        distance=match.distance,
        attributes=_attributes(match),
        query_region=_region(match, "query_region"),
        item_region=_region(match, "item_region"),
        mirrored=match.mirrored,
        source=_source(match.source),
    )


def matches(result: pb.MatchResult) -> Matches | Error:
    if result.HasField("error"):
        return error(result.error)
    matches = Matches(map(_match, result.matches))
    matches.flat = result.flat
    matches.unverified_ids = tuple(result.unverified_ids)
    matches.quality = result.quality if result.HasField("quality") else None
    return matches


def group(group: pb.DuplicateGroup) -> Group:
    return Group(
        kind=_KINDS.get(group.kind, "similar"),
        ids=list(group.ids),
        distances=list(group.distances),
        scores=list(group.scores),
        sources=[_source(source) for source in group.sources],
    )


def collection(collection: pb.Collection) -> Collection:
    return Collection(
        name=collection.name,
        bits=collection.bits,
        count=collection.count,
        model=collection.model or None,
        fingerprint=collection.fingerprint or None,
        aliases=list(collection.aliases),
        attribute_names=list(collection.attribute_names),
        thumbnails=collection.thumbnails,
    )
