"""Finds the pictures under some paths, and gives them the ids that `lookalike add` does."""

import heapq
import os
import re
import stat
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ._content import unreadable
from ._exclude import Exclusions
from ._types import Failure, FilePath, Report

_EXTENSION = re.compile(
    r"\.(jpe?g|jpe|jfif|mpo|a?png|webp|gif|bmp|dib|tiff?|p[nbgpa]m|avifs?|hei[cf]|hif)\Z", re.I
)
_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|GIF8[79]a|BM.{12}[\x0c-\xff]\0\0\0|II[*+]\0|MM\0[*+]"
    rb"|P[1-7]\s+([#\d]|WIDTH)|....ftyp(....){0,8}(avi[fs]|hei[cxms]|hev[cx]|m[is]f1)",
    re.DOTALL,
)
_ESCAPED = re.compile("[\ufffd\udc80-\udcff]")


@dataclass(slots=True)
class File:
    id: str
    path: str
    stamp: dict[str, float]
    """The attributes by which it is known to be unchanged."""


def find(
    paths: Iterable[FilePath], id_prefix: str | None, exclude: Iterable[str]
) -> tuple[list[File], Report]:
    """The pictures in order, and a report of what was skipped or could not be read."""
    walk = _Walk(id_prefix, Exclusions(exclude))
    # Files go first, so that one that also lies in a named folder still counts as named.
    for path in sorted(map(Path, paths), key=Path.is_dir):
        real = str(path.resolve(strict=True))
        walk.enter(real, "" if path.is_dir() else path.name, real, named=True)
    walk.follow_links()
    walk.merge_hard_links()
    return sorted(walk.files.values(), key=lambda file: file.path), walk.report


def _path_to_id(path: str) -> str:
    """A byte that is not UTF-8 becomes U+FFFD and two digits, as does each byte of a U+FFFD."""

    def escape(found: re.Match[str]) -> str:
        return "".join(f"\ufffd{byte:02X}" for byte in found[0].encode(errors="surrogateescape"))

    return _ESCAPED.sub(escape, os.fsencode(path).decode(errors="surrogateescape"))


def _is_picture(path: str) -> bool:
    if _EXTENSION.search(path):
        return True
    with open(path, "rb") as file:
        return _SIGNATURE.match(file.read(512)) is not None


class _Walk:
    """Links wait until the real folders are listed, so that a file gets its own path if it can."""

    def __init__(self, id_prefix: str | None, exclusions: Exclusions) -> None:
        self.files: dict[str, File] = {}
        self.report = Report()
        self._exclusions = exclusions
        self._shared: dict[tuple[int, ...], list[tuple[bool, bool, bytes, str]]] = {}
        self._id_prefix = id_prefix
        self._seen: set[str] = set()
        self._links: list[tuple[Path, str, str]] = []

    def enter(self, path: str, relative: str, real: str, named: bool = False) -> None:
        """`relative` is from the folder that was named, and `real` has no links in it."""
        if real in self._seen:
            return
        self._seen.add(real)
        try:
            status = os.stat(real)
            if stat.S_ISDIR(status.st_mode):
                self._list(path, relative, real)
            elif stat.S_ISREG(status.st_mode) and (named or _is_picture(path)):
                self._take(path, relative, status, named)
            else:
                self.report.skipped["not a picture"] += 1
        except OSError as error:
            self.report.failures.append(Failure(self._id(path, relative), unreadable(error)))

    def follow_links(self) -> None:
        while self._links:
            path, relative, link = heapq.heappop(self._links)
            real = os.path.realpath(link)
            is_loop = path.is_relative_to(real) or Path(link).is_relative_to(real)
            if not is_loop:
                self.enter(str(path), relative, real)

    def merge_hard_links(self) -> None:
        """Keeps the name that was asked for, or else the first that is not a symbolic link."""
        for names in self._shared.values():
            for *_, id in sorted(names)[1:]:
                del self.files[id]
                self.report.skipped["hard link"] += 1

    def _list(self, path: str, relative: str, real: str) -> None:
        for entry in list(os.scandir(real)):
            child, from_root = os.path.join(path, entry.name), os.path.join(relative, entry.name)
            if reason := self._exclusions.reason(entry.name, child, from_root):
                self.report.skipped[reason] += 1
            elif entry.is_symlink():
                heapq.heappush(self._links, (Path(child), from_root, entry.path))
            else:
                self.enter(child, from_root, entry.path)

    def _take(self, path: str, relative: str, status: os.stat_result, named: bool) -> None:
        id = self._id(path, relative)
        if other := self.files.get(id):
            raise ValueError(
                f"{other.path} and {path} would get the same id; add them with different prefixes"
            )
        # Rounded as the command rounds it, which st_mtime is not.
        seconds, nanoseconds = divmod(status.st_mtime_ns, 10**9)
        stamp = {"bytes": status.st_size, "modified": seconds + nanoseconds / 1e9}
        self.files[id] = File(id, path, stamp)
        if status.st_nlink > 1:
            key = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)
            name = (not named, os.path.islink(path), os.fsencode(path), id)
            self._shared.setdefault(key, []).append(name)

    def _id(self, path: str, relative: str) -> str:
        if self._id_prefix is None:
            return _path_to_id(path)
        return self._id_prefix + _path_to_id(relative)
