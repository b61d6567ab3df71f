import pytest

from rsel_backend.encoders import embedding
from tests.support.data import COLOURS, PixelEncoder, swatch


@pytest.fixture
def swatch_folder(tmp_path, monkeypatch):
    """Four class folders of six images, and a broken file beside them."""
    monkeypatch.setattr(embedding, "Encoder", PixelEncoder)
    for seed in range(24):
        colour = list(COLOURS)[seed % 4]
        (tmp_path / "images" / colour).mkdir(parents=True, exist_ok=True)
        (tmp_path / "images" / colour / f"{seed}.png").write_bytes(swatch(colour, seed))
    (tmp_path / "images" / "a-broken.png").touch()
    return tmp_path / "images"
