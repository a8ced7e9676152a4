"""The entries that a walk leaves out by their names, as `lookalike add` does."""

import re
from collections.abc import Iterable
from pathlib import PurePath

from ._types import SkipReason

_SYSTEM_FOLDERS = {
    *("@eadir", "@tmp", "@sharesnap", "#recycle", "#snapshot", "~snapshot"),
    *("@recycle", "@recently-snapshot", "@__thumb"),
    *("$recycle.bin", "recycler", "system volume information"),
    *("__macosx", "network trash folder", "lost+found"),
}

# The standard library's globs let `*` cross a `/` before Python 3.13, and have no `{a,b}`.
_TOKEN = re.compile(r"(?<![^/])\*\*(?:/|\Z)|\[[!^]?.[^]]*\]|\\.|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def _translate(pattern: str) -> str:
    parts, depth = [], 0
    for token in _TOKEN.findall(pattern.removeprefix("./").rstrip("/")):
        if token in ("{", "}"):
            depth += 1 if token == "{" else -1
            parts.append("(?:" if token == "{" else ")")
        elif token == "," and depth:
            parts.append("|")
        elif token.startswith("["):
            negated = token[1:2] in ("!", "^")
            members = re.escape(token[1 + negated : -1]).replace(r"\-", "-")
            parts.append(f"[{'^' * negated}{members}]")
        else:
            parts.append(_WILDCARDS.get(token) or re.escape(token[-1]))
    return "".join(parts)


class Exclusions:
    """A pattern that starts with `/` must match a whole absolute path, and any other the end of the
    path from the named folder, that folder's own name included."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns: list[tuple[bool, re.Pattern[str]]] = []
        for pattern in patterns:
            absolute = pattern.startswith("/")
            start = "" if absolute else _WILDCARDS["**/"]
            try:
                self._patterns.append((absolute, re.compile(start + _translate(pattern), re.S)))
            except re.error:
                raise ValueError(f"{pattern!r} is not a glob pattern") from None

    def reason(self, name: str, path: str, relative: str) -> SkipReason | None:
        if name.startswith("."):
            return "hidden"
        if name.lower() in _SYSTEM_FOLDERS:
            return "system folder"
        for absolute, pattern in self._patterns:
            from_folder = "/".join(PurePath(path).parts[-len(PurePath(relative).parts) - 1 :])
            if pattern.fullmatch(path if absolute else from_folder):
                return "excluded"
        return None
