"""The cache folder, and in it the kernels that were compiled ahead of their use."""

import os
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import platformdirs
import xxhash

from mgsetup.kernels.cuda import nvrtc

CHECKSUM_BYTES = 16


def cache_folder() -> Path:
    return Path(os.environ.get("MGSETUP_CACHE") or platformdirs.user_cache_dir("mgsetup"))


def write_entry(path: Path, content: bytes) -> None:
    """Other processes see all of it or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent) as scratch:
        (written := Path(scratch) / "entry").write_bytes(content)
        written.replace(path)


def require_writable(folder: Path) -> None:
    write_entry(folder / "probe", b"")
    (folder / "probe").unlink(missing_ok=True)


class Binaries:
    """Each file is a checksum and a cubin, named after all that went into the cubin."""

    def __init__(self, architecture: int) -> None:
        self.architecture = architecture
        self.folder = cache_folder() / "kernels" / f"sm_{architecture}"

    def path(self, text: str, ending: str = "cubin") -> Path:
        identity = f"{nvrtc.version()} {nvrtc.OPTIONS}\n{text}"
        return self.folder / f"{xxhash.xxh3_128_hexdigest(identity.encode())}.{ending}"

    def find(self, source: str) -> bytes | None:
        """None also for a damaged entry."""
        with suppress(OSError):
            entry = self.path(source).read_bytes()
            if xxhash.xxh3_128_digest(cubin := entry[CHECKSUM_BYTES:]) == entry[:CHECKSUM_BYTES]:
                return cubin
        return None

    def add(self, source: str) -> bool:
        """Whether it had to be compiled."""
        if self.find(source):
            return False
        cubin = nvrtc.compiled(source, self.architecture)
        write_entry(self.path(source), xxhash.xxh3_128_digest(cubin) + cubin)
        return True
