"""The keys that clients and administrators must show."""

import hashlib
import hmac
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from lorascope.config.settings import Settings, check_key
from lorascope.core.errors import StartupError
from lorascope.core.units import MIB


@dataclass(frozen=True)
class KeyRing:
    digests: tuple[bytes, ...] = ()

    @classmethod
    def of(cls, keys: Iterable[str], file: Path | None) -> "KeyRing":
        return cls(tuple(_digest(key.encode()) for key in read_keys(keys, file)))

    def __bool__(self) -> bool:
        return bool(self.digests)

    def holds(self, key: bytes) -> bool:
        """In a time that says nothing of any key's length or text."""
        digest = _digest(key)
        return sum(hmac.compare_digest(digest, own) for own in self.digests) > 0


@dataclass(frozen=True)
class Keys:
    clients: KeyRing
    admins: KeyRing

    @classmethod
    def read(cls, settings: Settings) -> "Keys":
        clients = KeyRing.of(settings.api_key, settings.api_key_file)
        admins = KeyRing.of(settings.admin_key, settings.admin_key_file)
        if set(clients.digests) & set(admins.digests):
            raise StartupError("An admin key is also an API key: give clients another one.")
        return cls(clients, admins)


def read_keys(keys: Iterable[str], file: Path | None) -> list[str]:
    return [*keys, *(_read(file) if file else ())]


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()


def _read(file: Path) -> list[str]:
    try:
        with file.expanduser().open("rb") as reader:
            content = reader.read(MIB + 1)
        if len(content) > MIB:
            raise ValueError("it is over the limit of 1 MiB")
        text = content.decode(json.detect_encoding(content), errors="replace")
        lines = filter(None, map(str.strip, text.splitlines()))
        keys = [check_key(line) for line in lines if not line.startswith("#")]
    except OSError as error:
        raise StartupError(f"Cannot read the key file {file}: {error.strerror}.") from error
    except ValueError as error:
        raise StartupError(f"The key file {file} cannot be used: {error}.") from error
    if not keys:
        raise StartupError(f"The key file {file} has no key: write one on each line.")
    return keys
