"""Pictures and codes as the bytes that the server takes. Pillow and NumPy are optional."""

import io
import os
import stat
import sys
from typing import TYPE_CHECKING, TypeGuard

import grpc

from ._types import Array, Code, Error, FilePath
from ._wire import invalid

if TYPE_CHECKING:
    from PIL.Image import Image

_DEEP_MODES = {"F", "I;16", "I;16B"}
_TIFF_MODES = {"L", "LA", "RGB", "RGBA", "CMYK"}
# Compressing a picture takes longer than sending it, so it is only for those that might not fit.
_MAX_UNCOMPRESSED_PIXELS = 25_000_000


def _is_array(value: object) -> TypeGuard[Array]:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.ndarray)


def _is_image(value: object) -> "TypeGuard[Image]":
    pillow = sys.modules.get("PIL.Image")
    return pillow is not None and isinstance(value, pillow.Image)


def as_code(content: object) -> bytes | None:
    """`None` for anything that is not meant as a code."""
    if isinstance(content, Code):
        return content
    return _packed(content, dimensions=1).tobytes() if _is_array(content) else None


def _packed(codes: Array, dimensions: int) -> Array:
    if codes.ndim != dimensions:
        raise invalid(
            f"expected {'one code' if dimensions == 1 else 'a row for each code'}, not an array of "
            f"{codes.ndim} dimensions; if these are pixels, pass PIL.Image.fromarray(pixels)"
        )
    if codes.dtype.char == "B":
        return codes
    if codes.dtype == bool:
        import numpy as np

        return np.packbits(codes, axis=-1)
    raise invalid(f"a code is packed uint8 or a bool for each bit, not {codes.dtype}; try `x > 0`")


def check_rows(codes: Array, bits: int) -> None:
    """Once packed, 250 bits would pass for 256."""
    _packed(codes[:0], dimensions=2)
    columns = bits if codes.dtype == bool else -(-bits // 8)
    if codes.shape[1] != columns:
        raise invalid(
            f"a code of {bits} bits is a row of {columns} {codes.dtype}, not {codes.shape[1]}"
        )


def rows(codes: Array) -> list[bytes]:
    codes = _packed(codes, dimensions=2)
    whole, width = codes.tobytes(), codes.shape[1]
    return [whole[start : start + width] for start in range(0, len(whole), width)]


def as_file(picture: object, max_bytes: int) -> bytes:
    if isinstance(picture, str | os.PathLike):
        return _read(picture, max_bytes)
    if isinstance(picture, bytes | bytearray | memoryview):
        file = bytes(picture)
    elif _is_image(picture):
        try:
            file = _tiff(picture)
        except (OSError, ValueError) as error:
            raise invalid(f"Pillow cannot read or convert the image: {error}") from error
    else:
        raise invalid(f"a picture is a path, bytes or a Pillow image, not {type(picture).__name__}")
    _check_size(len(file), max_bytes)
    return file


def unreadable(error: OSError) -> Error:
    missing = isinstance(error, FileNotFoundError)
    code = grpc.StatusCode.NOT_FOUND if missing else grpc.StatusCode.FAILED_PRECONDITION
    return Error(code, f"cannot read {error.filename!r}: {error.strerror}")


def _read(path: FilePath, max_bytes: int) -> bytes:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise invalid(f"{os.fspath(path)!r} is not a file; `add` takes folders")
        _check_size(status.st_size, max_bytes)
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise unreadable(error) from error


def _check_size(size: int, max_bytes: int) -> None:
    """The server would refuse the whole request, and the other pictures with it."""
    if size > max_bytes:
        raise invalid(
            f"the picture takes {size:,} bytes, over the limit of {max_bytes:,}; "
            "raise max_image_bytes here and --max-image-bytes on the server"
        )


def _tiff(image: "Image") -> bytes:
    """Upright and lossless, with transparency and the colour profile left to the server."""
    from PIL import ImageOps

    image = ImageOps.exif_transpose(image)
    if image.mode == "I":
        image = image.convert("I;16")
    elif image.mode not in _DEEP_MODES:
        if image.has_transparency_data:
            image = image.convert("LA" if image.mode in {"L", "LA", "La"} else "RGBA")
        elif image.mode not in _TIFF_MODES:
            image = image.convert("RGB")
    large = image.width * image.height > _MAX_UNCOMPRESSED_PIXELS
    file = io.BytesIO()
    image.save(file, "TIFF", compression="tiff_adobe_deflate" if large else "raw")
    return file.getvalue()
