"""How often an edited copy of a photo finds its original first, through a running server.

A stock gRPC client that knows only the proto. Needs grpcio, grpcio-tools and pillow.

    lookalike serve --data "$(mktemp -d)" &
    python benches/edited_copies.py PHOTOS --model dinov2-small
"""

import argparse
import random
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc  # type: ignore[import-untyped]
from edits import EDITS, are_twins, jpeg
from PIL import Image, ImageOps

PROTOS = Path(__file__).resolve().parent.parent / "proto"
PHOTOS_A_MESSAGE = 8

sys.path.append(str(PROTOS))
messages, services = grpc.protos_and_services("lookalike/v1/lookalike.proto")


def insert(search: Any, collection: str, photos: list[Path]) -> None:
    def requests() -> Iterator[Any]:
        for start in range(0, len(photos), PHOTOS_A_MESSAGE):
            group = photos[start : start + PHOTOS_A_MESSAGE]
            items = [messages.Item(id=str(photo), image=photo.read_bytes()) for photo in group]
            yield messages.InsertRequest(collection=collection, items=items)

    for response in search.Insert(requests()):
        for failure in response.errors:
            sys.exit(f"{failure.id}: {failure.error.message}")


def measure(search: Any, collection: str, originals: list[Path], chance: random.Random) -> None:
    print("| Edit | Same photo first | Same file first | Mean distance of the first hit |")
    print("|---|---|---|---|")
    for name, edit in EDITS.items():
        same_photo = same_file = distance = 0
        for photo in originals:
            copy = edit(ImageOps.exif_transpose(Image.open(photo)).convert("RGB"), chance)
            request = messages.SearchRequest(collection=collection, image=jpeg(copy, 90), k=1)
            hits = search.Search(request).hits
            same_photo += are_twins(Path(hits[0].id), photo)
            same_file += hits[0].id == str(photo)
            distance += hits[0].distance
        count = len(originals)
        shares = f"{same_photo / count:.2f} | {same_file / count:.2f}"
        print(f"| {name} | {shares} | {distance / count:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEG files")
    parser.add_argument("--server", default="127.0.0.1:50051")
    parser.add_argument("--model", default="dinov2-small", help="one that the server has loaded")
    parser.add_argument("--queries", type=int, default=100, help="for each edit")
    arguments = parser.parse_args()
    photos = sorted(arguments.photos.rglob("*.jpg"))
    if not photos:
        parser.error(f"{arguments.photos} holds no .jpg file")
    chance = random.Random(0)
    originals = chance.sample(photos, min(arguments.queries, len(photos)))

    with grpc.insecure_channel(arguments.server) as channel:
        search, collections = services.ImageSearchStub(channel), services.CollectionsStub(channel)
        name = f"edited-copies-{uuid.uuid4().hex[:8]}"
        request = messages.CreateCollectionRequest(name=name, model=arguments.model)
        collections.CreateCollection(request)
        try:
            insert(search, name, photos)
            print(f"{arguments.model}: {len(photos)} photos, {len(originals)} queries an edit")
            measure(search, name, originals, chance)
        finally:
            collections.DeleteCollection(messages.DeleteCollectionRequest(name=name))


if __name__ == "__main__":
    main()
