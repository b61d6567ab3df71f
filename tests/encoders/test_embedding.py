import numpy as np
import pytest

from rsel_backend import embed_images
from rsel_backend.core.pool.geometry import normalise
from rsel_backend.encoders.embedding import Embedder, ImageRequest
from rsel_backend.errors import RselError
from rsel_backend.media.folders import find_images
from tests.support.data import PixelEncoder, photo_crops, swatch


def test_the_real_encoder_puts_like_with_like(tmp_path):
    paths = []
    for number, (_, data) in enumerate(photo_crops(6)):
        paths.append(tmp_path / f"{number}.jpg")
        paths[-1].write_bytes(data)

    embedded = embed_images([*paths[:2], tmp_path / "absent.jpg", *paths[2:]])

    assert (embedded.paths, embedded.failures) == (paths, {tmp_path / "absent.jpg": "no such file"})
    assert (embedded.features.shape, embedded.features.dtype) == ((6, 384), np.float32)
    unit = normalise(embedded.features)
    assert (unit[:3] @ unit[3:].T).argmax(axis=1).tolist() == [0, 1, 2]


def test_a_folder_with_no_model_names_the_setting(tmp_path):
    (tmp_path / "a.png").write_bytes(swatch("red", 0))
    with pytest.raises(RselError, match="RSEL_ENCODER"):
        embed_images([tmp_path / "a.png"], encoder=str(tmp_path))


def test_each_image_is_embedded_once_for_each_encoder(tmp_path):
    jobs = [ImageRequest(lambda seed=seed: swatch("red", seed % 70)) for seed in range(100)]
    encoder = PixelEncoder()
    first = np.array(list(Embedder(encoder, tmp_path).embed(jobs)))
    np.testing.assert_array_equal(first[:30], first[70:])
    np.testing.assert_array_equal(list(Embedder(encoder, tmp_path).embed(jobs)), first)
    assert encoder.n_encoded == 70
    encoder.key = "another"
    list(Embedder(encoder, tmp_path).embed(jobs))
    assert encoder.n_encoded == 140


def test_clutter_and_loops_of_links_are_passed_over(tmp_path):
    for name in ("b/A.JPG", "a.png", "._a.png", ".git/x.png", "__MACOSX/a.png", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "b" / "back").symlink_to(tmp_path)
    assert find_images(tmp_path) == ["a.png", "b/A.JPG"]
