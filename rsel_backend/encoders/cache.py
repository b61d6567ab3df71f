"""A cache of features on disk, keyed by the encoder and by the digest of a file's content. It can be rebuilt."""

import hashlib
import logging
import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from rsel_backend.errors import RselError
from rsel_backend.media.decoding import DECODER_VERSION

logger = logging.getLogger(__name__)

_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
# The key of a text encoder ends in this. Texts are few and have no address, so pruning leaves them alone.
OF_TEXTS = " text"
_OF_FILES = f"encoder NOT LIKE '%{OF_TEXTS}'"
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS features (encoder TEXT, content BLOB, vector BLOB NOT NULL, PRIMARY KEY (encoder, content));
CREATE TABLE IF NOT EXISTS addresses (address BLOB PRIMARY KEY, content BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS sketches (content BLOB PRIMARY KEY, sketch BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS pairs (pair BLOB PRIMARY KEY, are_copies INTEGER NOT NULL) WITHOUT ROWID;
"""


def digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


class Usage(NamedTuple):
    n_files: int
    n_bytes: int


class FeatureCache:
    """Safe to share between threads and processes. With no folder it lives in memory. If damaged, it starts empty."""

    def __init__(self, folder: Path | None, encoder_key: str = "") -> None:
        self._encoder_key = encoder_key
        self._lock = threading.Lock()
        self._path = None if folder is None else folder / "features.sqlite3"
        self._db: sqlite3.Connection | None = None
        self._use(lambda _: None)

    def by_content(self, content: bytes) -> np.ndarray | None:
        return self._vector("SELECT vector FROM features WHERE encoder = ? AND content = ?", content)

    def by_address(self, address: str) -> np.ndarray | None:
        """Return the features of the file that was last found at `address`, which saves fetching it again."""
        query = "SELECT vector FROM addresses JOIN features USING (content) WHERE encoder = ? AND address = ?"
        return self._vector(query, _address_key(address))

    def content_at(self, address: str) -> bytes | None:
        query = "SELECT content FROM addresses WHERE address = ?"
        return self._use(lambda db: db.execute(query, (_address_key(address),)).fetchone() or (None,))[0]

    def thumbnail(self, content: bytes) -> bytes | None:
        return self._blob("SELECT sketch FROM sketches WHERE content = ?", content)

    def put_thumbnails(self, thumbnails: dict[bytes, bytes]) -> None:
        rows = [(content, _with_checksum(thumbnail)) for content, thumbnail in thumbnails.items()]
        self._use(lambda db: db.executemany("INSERT OR REPLACE INTO sketches VALUES (?, ?)", rows))

    def compared(self, first: bytes, second: bytes, compare: Callable[[], bool]) -> bool:
        """Whether two files are near-duplicates. `compare` is called only if the answer is not cached."""
        pair = digest(first + second)[:16]
        if found := self._use(lambda db: db.execute("SELECT are_copies FROM pairs WHERE pair = ?", (pair,)).fetchone()):
            return bool(found[0])
        verdict = compare()
        self._use(lambda db: db.execute("INSERT OR REPLACE INTO pairs VALUES (?, ?)", (pair, verdict)))
        return verdict

    def contents(self) -> set[bytes]:
        """Return the digests of all files that have features from this encoder."""
        query = "SELECT content FROM features WHERE encoder = ?"
        return self._use(lambda db: {content for (content,) in db.execute(query, (self._encoder_key,))})

    def all_of(self, contents: Sequence[bytes]) -> list[np.ndarray]:
        """Return features that should be cached. If some are damaged, drop them to be embedded again, and raise."""
        found = [self.by_content(content) for content in contents]
        if lost := [content for content, each in zip(contents, found, strict=True) if each is None]:
            self.forget(lost)
            raise RselError(f"the feature cache has lost {len(lost):,} images, which will be embedded again.")
        return [each for each in found if each is not None]

    def forget(self, contents: Iterable[bytes] | None = None) -> None:
        """Drop this encoder's features of some files, or of all."""
        rows = [(self._encoder_key, content) for content in (self.contents() if contents is None else contents)]
        self._use(lambda db: db.executemany("DELETE FROM features WHERE encoder = ? AND content = ?", rows))

    def put(self, vectors: dict[bytes, np.ndarray], addresses: Iterable[tuple[str, bytes]] = ()) -> None:
        key = self._encoder_key
        features = [(key, content, _with_checksum(each.astype("<f4").tobytes())) for content, each in vectors.items()]
        places = [(_address_key(address), content) for address, content in addresses]

        def insert(db: sqlite3.Connection) -> None:
            db.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", features)
            db.executemany("INSERT OR REPLACE INTO addresses VALUES (?, ?)", places)

        self._use(insert)

    def usage(self) -> Usage:
        """Count the files and bytes of all encoders together."""
        query = (
            f"SELECT (SELECT count(DISTINCT content) FROM features WHERE {_OF_FILES}), page_count * page_size "
            "FROM pragma_page_count, pragma_page_size"
        )
        return Usage(*self._use(lambda db: db.execute(query).fetchone()))

    def prune(self, addresses: Iterable[str], confirm: Callable[[int], None]) -> None:
        """Keep only what lies at `addresses`, for any encoder. `confirm` is told how many files would go."""
        keys = [(_address_key(address),) for address in addresses]
        unused = (
            f"FROM features WHERE {_OF_FILES} AND content NOT IN (SELECT content FROM addresses WHERE address IN kept)"
        )

        def count(db: sqlite3.Connection) -> int:
            db.execute("CREATE TEMP TABLE IF NOT EXISTS kept (address BLOB PRIMARY KEY) WITHOUT ROWID")
            db.execute("DELETE FROM kept")
            db.executemany("INSERT OR IGNORE INTO kept VALUES (?)", keys)
            return db.execute(f"SELECT count(DISTINCT content) {unused}").fetchone()[0]

        def delete(db: sqlite3.Connection) -> None:
            db.execute(f"DELETE {unused}")
            db.execute("DELETE FROM addresses WHERE address NOT IN kept")
            db.execute("DELETE FROM sketches WHERE content NOT IN (SELECT content FROM addresses)")
            db.execute("DELETE FROM pairs")

        confirm(self._use(count))
        self._use(delete)
        self._use(lambda db: db.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._close()

    def _vector(self, query: str, key: bytes) -> np.ndarray | None:
        found = self._blob(query, self._encoder_key, key)
        return None if found is None else np.frombuffer(found, "<f4")

    def _blob(self, query: str, *keys: object) -> bytes | None:
        found = self._use(lambda db: db.execute(query, keys).fetchone())
        is_sound = found and isinstance(found[0], bytes) and found[0] == _with_checksum(found[0][:-4])
        return found[0][:-4] if is_sound else None

    def _use(self, work: Callable[[sqlite3.Connection], Any]) -> Any:
        with self._lock:
            try:
                try:
                    return self._transact(work)
                except sqlite3.DatabaseError as error:
                    if getattr(error, "sqlite_errorcode", 0) & 0xFF not in _DAMAGED:
                        raise
                    logger.warning("The feature cache %s is damaged (%s), and will be rebuilt.", self._path, error)
                    self._close()
                    for suffix in ("", "-wal", "-shm"):
                        Path(f"{self._path}{suffix}").unlink(missing_ok=True)
                    return self._transact(work)
            except (OSError, sqlite3.Error) as error:
                if self._path:
                    self._close()
                raise RselError(
                    f"cannot use the feature cache {self._path}: {error}. "
                    "Check that the disk has room, or set RSEL_DATA_DIR to a folder that you can write to."
                ) from error

    def _transact(self, work: Callable[[sqlite3.Connection], Any]) -> Any:
        if self._db is None:
            if self._path:
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._db = sqlite3.connect(self._path or ":memory:", timeout=60, check_same_thread=False)
            self._db.executescript(_SCHEMA)
            _drop_outdated(self._db)
        with self._db:
            return work(self._db)

    def _close(self) -> None:
        if self._db:
            self._db.close()
        self._db = None


def _drop_outdated(db: sqlite3.Connection) -> None:
    """Drop everything that was computed from another decoder's pixels. The addresses remain valid."""

    def is_outdated() -> bool:
        return db.execute("PRAGMA user_version").fetchone()[0] != DECODER_VERSION

    if is_outdated():
        with db:
            db.execute("BEGIN IMMEDIATE")
            if is_outdated():  # Another process may have done it while this one waited for the lock.
                for table in ("features", "sketches", "pairs"):
                    db.execute(f"DELETE FROM {table}")
                db.execute(f"PRAGMA user_version = {DECODER_VERSION}")


def _with_checksum(data: bytes) -> bytes:
    """Append a checksum, because SQLite does not notice damage inside a value."""
    return data + zlib.crc32(data).to_bytes(4)


def _address_key(address: str) -> bytes:
    """An address is hashed, because it can be a signed URL or a whole data: URI."""
    return digest(address.encode(errors="surrogatepass"))
