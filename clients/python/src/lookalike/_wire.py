"""Conversions between messages and the package's own types."""

from collections.abc import Iterable, Sequence
from typing import Any

import grpc
from google.protobuf.struct_pb2 import Struct, Value

from ._types import Attributes, Code, Collection, Encoded, Error, Failure, Group, Hit, StoredItem
from .v1 import lookalike_pb2 as pb

_STATUS_CODES = {code.value[0]: code for code in grpc.StatusCode}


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


def _attributes(owner: pb.Hit | pb.Item) -> dict[str, Any]:
    if not owner.HasField("attributes"):
        return {}
    fields = owner.attributes.fields
    return {name: _value(fields[name]) for name in sorted(fields)}


def error(error: pb.Error) -> Error:
    return Error(_STATUS_CODES.get(error.code, grpc.StatusCode.UNKNOWN), error.message)


def failures(
    errors: Iterable[pb.ItemError], sent: Sequence[pb.Item] | Sequence[pb.AttributeUpdate]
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


def group(group: pb.DuplicateGroup) -> Group:
    is_copy = group.kind == pb.DuplicateGroup.KIND_COPY
    return Group("copy" if is_copy else "similar", list(group.ids), list(group.distances))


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
