"""Saved fits and checkpoints: JSON that names its format and version."""

import hashlib
import json
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from athena_py._ranks import Ranks
from athena_py.cli._output import destination

VERSION = 1
SAVE_SECONDS = 1.0
_HASH_BYTES = 1 << 22


def stamped(kind: str, content: dict[str, Any]) -> dict[str, Any]:
    return {"format": f"athena-py {kind}", "version": VERSION, **content}


def load(path: Path, kind: str) -> dict[str, Any]:
    """Read a file of this kind, or say what else it is."""
    with path.open("rb") as file:
        # Looking at the start first spares reading a table that was named by mistake.
        start = file.read(64)
        try:
            content = json.loads(start + file.read()) if b"{" in start else None
        except ValueError, RecursionError:
            content = None
    if not isinstance(content, dict) or content.get("format") != f"athena-py {kind}":
        raise ValueError(f"{path} is not a {kind} saved by athena-py, or is damaged")
    if content.get("version") != VERSION:
        raise ValueError(
            f"{path} has format version {content.get('version')!r}, "
            f"but this athena-py reads version {VERSION}"
        )
    return content


class Checkpoint:
    """The latest state of one fit. It holds nothing that depends on the number of ranks."""

    def __init__(
        self, path: Path, data: Sequence[Path], options: dict[str, Any], ranks: Ranks
    ) -> None:
        self.path, self.ranks, self.saved_at = path, ranks, -math.inf
        self.identity = {"options": json.loads(json.dumps(options)), "data": _digest(data, ranks)}
        resumes = ranks.rank == 0 and path.exists() and path.stat().st_size > 0
        #: The state to resume from, if there is one.
        self.state = ranks.broadcast(self._load() if resumes else None)

    def update(self, state: dict[str, Any]) -> None:
        self.state = state
        if time.monotonic() - self.saved_at >= SAVE_SECONDS:
            self.save()

    def save(self) -> None:
        if self.ranks.rank == 0:
            content = self.identity | {"state": self.state, "checksum": _checksum(self.state)}
            with destination(self.path) as file:
                json.dump(stamped("checkpoint", content), file)
        self.saved_at = time.monotonic()

    def _load(self) -> Any:
        saved = load(self.path, "checkpoint")
        options, remedy = saved.get("options"), "delete it or name another"
        if not isinstance(options, dict) or saved.get("checksum") != _checksum(saved.get("state")):
            raise ValueError(f"the checkpoint {self.path} is damaged; {remedy}")
        for name, value in self.identity["options"].items():
            if options.get(name) != value:
                raise ValueError(
                    f"the checkpoint {self.path} was made with other options: {name} was "
                    f"{options.get(name)!r:.100}, not {value!r:.100}; {remedy}"
                )
        if saved.get("data") != self.identity["data"]:
            raise ValueError(f"the checkpoint {self.path} was made from other data; {remedy}")
        return saved["state"]


def _checksum(state: Any) -> str:
    return hashlib.sha256(json.dumps(state, sort_keys=True).encode()).hexdigest()


def _digest(paths: Sequence[Path], ranks: Ranks) -> str:
    """A hash of every byte, whatever the files' names and dates. Each rank hashes its share."""
    sizes = ranks.broadcast([] if ranks.rank else [path.stat().st_size for path in paths])
    counts = [-(-size // _HASH_BYTES) for size in sizes]
    own, first, total = ranks.share(sum(counts)), 0, 0
    for path, count in zip(paths, counts, strict=True):
        if blocks := range(max(own.start, first), min(own.stop, first + count)):
            with path.open("rb") as file:
                file.seek((blocks.start - first) * _HASH_BYTES)
                for block in blocks:
                    digest = hashlib.sha256(b"%d:" % block)
                    digest.update(file.read(_HASH_BYTES))
                    total ^= int.from_bytes(digest.digest())
        first += count
    return f"{ranks.fold(total, int.__xor__):064x}"
