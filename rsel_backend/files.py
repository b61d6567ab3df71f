"""Write files so that a full disk or a kill leaves none half written."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def atomic(file: str | os.PathLike[str], *, private: bool = False, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `file` if the block raises no error.

    The path has the same suffix, since some libraries go by it. Only its owner can read a `private` file. One that is
    not `durable` is quicker to write, but may not outlast a power cut.
    """
    target = Path(file).resolve()
    partial = target.with_name(f".partial-{secrets.token_hex(6)}{target.suffix[:16]}")
    try:
        partial.touch(0o600 if private else 0o666, exist_ok=False)
        yield partial
        if durable:
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
        if target.exists() and not private:
            shutil.copymode(target, partial)
        partial.replace(target)
    except OSError as error:
        if isinstance(error.__cause__, OSError):  # an inner block has named its own file
            raise
        advice = "Check that the disk has room, and that the folder can be written to."
        raise OSError(error.errno, f"cannot write {file}: {error.strerror or error}. {advice}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_bytes(file: Path, data: bytes, *, private: bool = False, durable: bool = True) -> None:
    with atomic(file, private=private, durable=durable) as partial:
        partial.write_bytes(data)


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder to fill, which is renamed to `folder` if the block raises no error."""
    (partial := folder.with_name(f".partial-{secrets.token_hex(6)}")).mkdir()
    try:
        yield partial
        _sync_names(partial)
        partial.rename(folder)
        _sync_names(folder.parent)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _sync_names(folder: Path) -> None:
    """Make the folder's list of files outlast a power cut, where the file system can."""
    with suppress(OSError):
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


@contextmanager
def filling(folder: Path) -> Iterator[None]:
    """Create the folder if need be, and remove all that the block put there if it fails."""
    existed = folder.is_dir()
    folder.mkdir(exist_ok=True)
    before = set(folder.iterdir())
    try:
        yield
    except BaseException:
        for made in set(folder.iterdir()) - before:
            shutil.rmtree(made) if made.is_dir() else made.unlink()
        if not existed:
            folder.rmdir()
        raise
