"""Small JSON files that appear whole or not at all, with a format version and a checksum."""

import errno
import json
import os
import re
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import xxhash
from pydantic import BaseModel, ConfigDict, ValidationError

from mgsetup.storage.errors import DamageError, FormatError
from mgsetup.storage.lock import confirm_lock

FORMAT_VERSION = 1
TEMPORARY = r"\.[0-9a-f]{12}\.part"
"""How the name of a file ends until it is committed."""
_HEAD = b'{\n "format_version": '
STALE_SECONDS = 65.0
"""Outlasts the minute for which NFS may keep what it knows of a folder."""


class Document(BaseModel):
    """A record that can be stored by `write_document`."""

    model_config = ConfigDict(frozen=True)
    newest_version: ClassVar[int] = FORMAT_VERSION

    def least_version(self) -> int:
        """The oldest format that can hold it, so that earlier releases read all that they can."""
        return FORMAT_VERSION


D = TypeVar("D", bound=Document)


def fingerprint(value: Any) -> str:
    """16 hex digits that identify a JSON value, whatever the order of its keys."""
    return xxhash.xxh3_64_hexdigest(json.dumps(value, sort_keys=True).encode())


def new_token() -> str:
    return secrets.token_hex(6)


def temporary_path(path: Path, token: str) -> Path:
    return path.with_name(f"{path.name}.{token}.part")


def sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def is_foreign(path: Path) -> bool:
    """Whether another's file has this name. One of ours that is damaged still begins or ends as
    ours do, or is what a power cut leaves."""
    try:
        with path.open("rb") as file:
            head = file.read(len(_HEAD)).rstrip(b"\0")
            if _HEAD.startswith(head):
                return False
            file.seek(max(0, path.stat().st_size - 64))
            return not re.search(rb'\n "checksum": "[0-9a-f]{16}"\n}\n$', file.read())
    except OSError as error:
        return isinstance(error, IsADirectoryError)


def write_document(path: Path, document: Document, *, durable: bool = True) -> None:
    """Replaces `path` atomically. A `durable` document also survives a power cut."""
    if is_foreign(path):
        raise FileExistsError(
            errno.EEXIST, "it is not a file of mgsetup's; move it away", str(path)
        )
    body = {"format_version": document.least_version(), **document.model_dump(mode="json")}
    text = json.dumps({**body, "checksum": fingerprint(body)}, indent=1)
    temporary = temporary_path(path, new_token())
    try:
        with temporary.open("w", encoding="utf-8") as file:
            file.write(text + "\n")
            if durable:
                file.flush()
                os.fsync(file.fileno())
        confirm_lock(path)
        temporary.replace(path)
    except OSError:
        temporary.unlink(missing_ok=True)
        raise
    if durable:
        sync_directory(path.parent)


def _current_bytes(path: Path) -> bytes:
    """NFS answers ESTALE for a file that another host has just replaced."""
    started = time.monotonic()
    while True:
        try:
            return path.read_bytes()
        except OSError as error:
            waited = time.monotonic() - started
            if error.errno != errno.ESTALE or waited > STALE_SECONDS:
                raise
        time.sleep(min(waited, 1.0))


def read_document(path: Path, kind: type[D]) -> D | None:
    """The stored record, or None if there is no such file. Raises `DamageError` if it changed."""
    try:
        body = json.loads(_current_bytes(path))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError as error:
        raise DamageError(f"{path} is not valid JSON") from error
    if not isinstance(body, dict) or body.pop("checksum", None) != fingerprint(body):
        raise DamageError(f"{path} fails its checksum")
    version = body.pop("format_version", None)
    if version not in range(1, kind.newest_version + 1):
        raise FormatError(
            f"{path} has format version {version}; this mgsetup reads up to {kind.newest_version}"
        )
    try:
        return kind.model_validate(body)
    except ValidationError as error:
        raise DamageError(f"{path} is not a valid {kind.__name__}") from error


def read_quietly(path: Path, kind: type[D]) -> D | None:
    """For files that are not synced, which a power cut may leave empty."""
    with suppress(DamageError):
        return read_document(path, kind)
    return None
