"""Where scllm keeps files, and how it writes and downloads them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_cache_path

StrPath = str | os.PathLike[str]


def cache_dir() -> Path:
    """Return the folder for cached replies and downloads, which may not exist yet."""
    return Path(os.environ.get("SCLLM_CACHE_DIR") or user_cache_path("scllm")).expanduser()


@contextmanager
def atomic(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path, for a file or a folder, that becomes `path` if the block succeeds."""
    target = Path(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {target}: the folder {target.parent} does not exist.")
    with TemporaryDirectory(dir=target.parent, prefix=".scllm-") as scratch:
        draft = Path(scratch, target.name)
        yield draft
        if target.is_dir() and draft.is_dir():
            # A rename cannot replace a folder that has content.
            target.replace(Path(scratch, f"{target.name}.old"))
        draft.replace(target)


def fetch_github(
    repository: str,
    commit: str,
    path: str,
    sha256: str | None,
    *,
    lfs: bool = False,
    folder: str | None = None,
) -> Path:
    """Download one pinned file into the cache, once, and return its local path."""
    import pooch

    host = "media.githubusercontent.com/media" if lfs else "raw.githubusercontent.com"
    url = f"https://{host}/{repository}/{commit}/{path}"
    local = cache_dir() / "datasets" / (folder or repository.rpartition("/")[2])
    try:
        return Path(pooch.retrieve(url, sha256 and f"sha256:{sha256}", fname=Path(path).name, path=local))
    except OSError as error:
        raise OSError(f"Could not download {url}. Without a network, put that file in {local}.") from error
