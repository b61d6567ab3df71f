import pytest

from tests.support.sam import tiny_sam


@pytest.fixture(scope="session")
def sam_folder(tmp_path_factory):
    return tiny_sam(tmp_path_factory.mktemp("sam"))
