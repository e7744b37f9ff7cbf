"""Valid replies on disk, one file each, so that processes can share them without locks."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from scllm._utils.files import atomic, cache_dir
from scllm.llm._backend import Reply, Request

FORMAT_VERSION = 1
_FIELDS = ("text", "reasoning", "likelihoods", "prompt_tokens", "completion_tokens")


def request_key(identity: dict[str, Any] | None, request: Request) -> str:
    """Hash all that affects a reply. Unset fields are left out, so that new ones keep old keys valid."""
    fields = {name: value for name, value in asdict(request).items() if value not in (None, ())}
    return _digest([identity, fields])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


class Cache:
    """The reply cache. Damaged entries are misses, and failed writes are noted instead of raised."""

    def __init__(self) -> None:
        self.folder = cache_dir() / "replies"
        self.write_error: OSError | None = None

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key}.json"

    def get(self, key: str) -> Reply | None:
        """Return the stored reply, if it is whole."""
        try:
            entry = json.loads(self._path(key).read_bytes())
            whole = entry["format_version"] == FORMAT_VERSION and entry["sha256"] == _digest(entry["reply"])
            return Reply(**entry["reply"]) if whole else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def put(self, key: str, reply: Reply) -> None:
        """Store a reply."""
        fields = {name: getattr(reply, name) for name in _FIELDS}
        entry = {"format_version": FORMAT_VERSION, "reply": fields, "sha256": _digest(fields)}
        try:
            self._path(key).parent.mkdir(parents=True, exist_ok=True)
            with atomic(self._path(key)) as draft:
                draft.write_text(json.dumps(entry))
        except OSError as error:
            self.write_error = error
