"""Finished points on disk, each under the digest of its model and its question."""

import json
from collections import defaultdict
from contextlib import suppress
from zlib import crc32

from dpopt.analysis.studies.study import Row
from dpopt.core.files import Location, check_target, reading
from dpopt.errors import ModelError

FIRST_LINE = b'{"dpopt_sweep": 1}\n'


class Checkpoint:
    """A file of JSON lines that is only ever added to. Failed points are left out, to run again.

    `rows[name][digest]` is a finished point. Its digest is known only once a worker has built its
    model, so its name says which rows to send that worker.
    """

    def __init__(self, path: Location) -> None:
        self.path, self.rows = check_target(path), defaultdict[str, dict[str, Row]](dict)
        with reading(self.path, "a checkpoint"), self.path.open("ab+") as file:
            file.seek(0)
            if not FIRST_LINE.startswith(first := file.readline(len(FIRST_LINE))):
                raise ModelError(f"{path} exists, and is not a checkpoint. Choose another name.")
            for line in file:
                with suppress(ValueError, TypeError):  # a damaged line, or one cut short
                    name, row, checksum = json.loads(line)
                    if checksum == _checksum(row):
                        self.rows[name][row["digest"]] = row
            file.write(FIRST_LINE.removeprefix(first) or b"\n")

    def add(self, name: str, row: Row) -> None:
        if row.get("digest") and "resumed" not in row:
            try:
                with self.path.open("a", encoding="ascii") as file:
                    file.write(json.dumps([name, row, _checksum(row)]) + "\n")
            except OSError as error:
                raise ModelError(f"Cannot write {self.path}: {error.strerror}.") from None


def _checksum(row: Row) -> int:
    return crc32(json.dumps(row).encode())
