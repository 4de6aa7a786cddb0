"""The files that a path stands for: itself, or those in a folder or an archive."""

import bz2
import gzip
import io
import lzma
import os
import tarfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from dpopt.core.files import reading
from dpopt.errors import ModelError

STREAMS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".tgz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".tar": open,
}
PACKED = (*STREAMS, ".zip")
# An archive may unpack to RATIO times its size, and always to LEAST bytes, but never past MOST.
LEAST, RATIO, MOST = 250 * 10**6, 200, 4 * 10**9
CHUNK = 2**24  # bytes


@dataclass(frozen=True)
class File:
    """A file's contents. Its `name` gives the format, and so has no ending such as .gz."""

    name: Path
    place: str  # how messages name it
    read: Callable[[], bytes]
    archive: list["File"] = field(default_factory=list, compare=False, repr=False)

    @property
    def format(self) -> str:
        return self.name.suffix.lower()

    def text(self, encoding: str | None = None) -> str:
        """By its byte-order mark, else as UTF-8, else as Windows-1252."""
        from bs4.dammit import UnicodeDammit

        with reading(self.place, "text"):
            data, usual = self.read(), ["utf-8", "windows-1252", "latin-1"]
            if encoding or not data:
                return data.decode(encoding or "ascii").removeprefix("\ufeff")
            return UnicodeDammit(data, user_encodings=usual).unicode_markup or ""

    def beside(self) -> dict[str, "File"]:
        """The files in the same folder or archive, by name."""
        files = self.archive or _folder(self.name.parent)
        return {f.name.name: f for f in reversed(files) if f.name.parent == self.name.parent}


def files_at(path: Path) -> list[File]:
    """The file itself, unpacked; or those in the folder or the archive."""
    if os.path.isdir(path):
        return _folder(path)
    if path.suffix.lower() not in PACKED:
        return [_listed(path)]
    with reading(path, "a compressed file"):
        members = _unpacked(path)
    files: list[File] = []
    if len(members) == 1 and (
        not Path(*members).suffix or Path(*members).name == path.name
    ):  # it goes by the archive's name
        data = members.popitem()[1]
        return [File(_bare(path), str(path), lambda: data)]
    for name, data in sorted(members.items()):
        if not Path(name).name.startswith((".", "~")):
            files.append(File(path / name, f"{path}, {name}", partial(bytes, data), files))
    return files


def _bare(path: Path) -> Path:
    while path.suffix.lower() in PACKED:
        path = path.with_suffix("")
    return path


def _listed(path: Path) -> File:
    """A file that is read, and unpacked, only when it is needed."""

    def unpacked() -> bytes:
        if len(members := _unpacked(path)) != 1:
            raise ModelError(f"{path} holds {len(members)} files. Unpack it first.")
        return members.popitem()[1]

    return File(_bare(path), str(path), path.read_bytes if _bare(path) == path else unpacked)


def _folder(path: Path) -> list[File]:
    return [_listed(inner) for inner in sorted(path.glob("[!.~]*"))]


def _unpacked(path: Path) -> dict[str, bytes]:
    """Each member by name. A stream that is no archive has one member, with no name."""
    size, suffix = path.stat().st_size, path.suffix.lower()
    if suffix == ".zip":
        return unzipped(path.read_bytes(), str(path))
    held = io.BytesIO()
    with STREAMS[suffix](path, "rb") as stream:
        while held.write(stream.read(CHUNK)):
            _check_size(held.tell(), size, str(path))
    if (data := held.getvalue())[257:262] != b"ustar":
        return {"": data}
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        members = [member for member in archive if member.isfile()]
        _check_size(sum(member.size for member in members), size, str(path))
        return {m.name: part.read() for m in members if (part := archive.extractfile(m))}


def unzipped(data: bytes, place: str) -> dict[str, bytes]:
    """Each member of a zip archive by name. None is read past the size that it declares."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        _check_size(sum(member.file_size for member in members), len(data), place)
        return {m.filename: archive.open(m).read(m.file_size + 1) for m in members}


def _check_size(unpacked: int, packed: int, place: str) -> None:
    if unpacked > (limit := min(max(LEAST, RATIO * packed), MOST)):
        raise ModelError(
            f"{place} unpacks to more than {limit / 1e6:,.0f} MB, the limit for a file of its "
            "size. If the model is that large, give it as a plain file that is not compressed."
        )
