"""Write a model's folder so that its files appear only once they are all complete."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from rsel_backend.errors import InputError
from rsel_backend.model.description import CARD, DESCRIPTION, GRAPH

READER = "rsel_pixels.py"  # a copy of `media/pixels.py`, so that the model gets the same pixels wherever it runs
FILES = (GRAPH, DESCRIPTION, CARD, READER)


@contextmanager
def replacing(output: Path, force: bool) -> Iterator[Path]:
    """Yield an empty folder to fill. Other files in `output` are left alone."""
    parent = output.resolve().parent
    if not parent.is_dir() or output.is_file():
        raise InputError(f"cannot write {output}: give the name of a folder, within one that exists")
    if not force and any((output / name).exists() for name in FILES):
        raise InputError(f"{output} already holds a model: give --force to replace it, or another --output")
    with TemporaryDirectory(prefix=".partial-", dir=output if output.is_dir() else parent) as partial:
        yield Path(partial)
        output.mkdir(exist_ok=True)
        for name in FILES:
            Path(partial, name).replace(output / name)
