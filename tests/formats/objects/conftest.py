import json

import pytest

from rsel_backend.formats.objects.reading import read_boxes
from tests.support.box_files import Album


@pytest.fixture
def read(tmp_path):
    """Write the files, and read `source` among them."""

    def run(files, album=None, source="", **options):
        for path, content in files.items():
            (file := tmp_path / "set" / path).parent.mkdir(parents=True, exist_ok=True)
            text = json.dumps(content) if isinstance(content, dict | list) else content
            file.write_bytes(text.encode() if isinstance(text, str) else text)
        return read_boxes(tmp_path / "set" / source, album or Album(), **options)

    return run
