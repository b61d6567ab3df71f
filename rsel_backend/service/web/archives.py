"""Zip files for downloads. The same files and time give the same bytes."""

import shutil
from collections.abc import Collection
from datetime import datetime
from pathlib import Path
from stat import S_IFDIR, S_IFREG
from typing import BinaryIO
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from rsel_backend.progress import tracked

MOST_COMMENT = 10_000  # characters, so that their bytes fit in a zip file's comment


def write_zip(file: Path | BinaryIO, folder: Path, paths: Collection[Path], at: datetime, comment: str = "") -> None:
    """Store the `paths`, which lie within `folder`, all dated `at`."""
    with ZipFile(file, "w") as archive:
        archive.comment = comment[:MOST_COMMENT].encode(errors="replace")
        for path in tracked("Packing the files", sorted(paths), shown=isinstance(file, Path)):
            name = path.relative_to(folder).as_posix()
            info = ZipInfo(f"{name}/" if path.is_dir() else name, at.timetuple()[:6])
            info.external_attr = (S_IFDIR | 0o755 if path.is_dir() else S_IFREG | 0o644) << 16
            if path.is_dir():
                archive.writestr(info, b"")
                continue
            info.compress_type, info.file_size = ZIP_DEFLATED, path.stat().st_size
            with path.open("rb") as source, archive.open(info, "w") as packed:
                shutil.copyfileobj(source, packed)
