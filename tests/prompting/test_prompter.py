"""The prompter, on a SAM with small random weights."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from rsel_backend.encoders.pretrained.sam import SamModel
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.errors import InputError, UnreadableImage
from rsel_backend.prompting import NotEncoded, Prompt, Prompter, encodings
from tests.support.sam import use_quickly

CLICK, BOX = Prompt([(0.3, 0.6, True)]), Prompt(box=(0.1, 0.2, 0.8, 0.9))


def photo(seed=0, size=(90, 60), orientation=1):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    pixels = np.random.default_rng(seed).integers(256, size=(6, 9, 3), dtype=np.uint8)
    Image.fromarray(pixels).resize(size).save(file, "JPEG", exif=exif)
    return file.getvalue()


@pytest.fixture
def prompter(sam_folder, monkeypatch):
    use_quickly(monkeypatch, sam_folder)
    return Prompter(MediaSettings())


def test_an_image_is_encoded_once_whichever_threads_or_processes_ask(prompter, monkeypatch):
    calls, encode = [], SamModel.encode
    monkeypatch.setattr(SamModel, "encode", lambda *given: calls.append(1) or encode(*given))
    assert not prompter.has(b"a")
    with pytest.raises(NotEncoded):
        prompter.mask(b"a", CLICK, "cat")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(prompter.encode, [b"a"] * 3, [photo()] * 3))
    later = Prompter(MediaSettings())
    assert later.has(b"a")
    later.encode(b"a", photo())
    assert len(calls) == 1
    assert later.mask(b"a", CLICK, "cat") == prompter.mask(b"a", CLICK, "cat") is not None


def test_a_mask_has_the_size_of_the_upright_image_however_much_it_shrank(prompter):
    prompter.encode(b"a", photo(size=(900, 600), orientation=6))
    assert prompter.mask(b"a", CLICK, "cat").size == (600, 900)


def test_many_prompts_get_the_masks_that_each_gets_alone(prompter):
    prompter.encode(b"a", photo())
    two_clicks, only_negative = Prompt([(0.3, 0.6, True), (0.9, 0.1, False)]), Prompt([(0.5, 0.5, False)])
    prompts = [BOX, CLICK, Prompt(), two_clicks, only_negative, BOX._replace(points=CLICK.points), *[BOX] * 20]
    found = prompter.masks(b"a", prompts)
    assert found[:6] == [prompter.mask(b"a", each, "cat") for each in prompts[:6]]
    assert found[0] == found[-1] is not None
    assert found[2] is found[4] is None


def test_old_encodings_are_evicted_and_a_damaged_one_is_made_again(prompter, monkeypatch, tmp_path):
    prompter.encode(b"a", photo())
    [file] = (tmp_path / "data" / "prompts").rglob("*.npz")
    monkeypatch.setattr(encodings, "MOST_BYTES", 2.5 * file.stat().st_size)
    monkeypatch.setattr(encodings, "N_IN_MEMORY", 1)
    file.write_bytes(file.read_bytes()[:100])
    later = Prompter(MediaSettings())
    later.encode(b"a", photo())
    assert later.mask(b"a", CLICK, "cat") == prompter.mask(b"a", CLICK, "cat")
    for content in b"b", b"c":
        later.encode(content, photo())
    assert [later.has(each) for each in (b"a", b"b", b"c")] == [False, True, True]


def test_an_unreadable_image_says_why(prompter):
    with pytest.raises(UnreadableImage, match="not an image"):
        prompter.encode(b"a", b"text")


def test_the_setting_turns_it_off():
    prompter = Prompter(MediaSettings(prompt_model="None"))
    assert not prompter.is_on and not prompter.has(b"a")
    with pytest.raises(InputError, match="RSEL_PROMPT_MODEL is none"):
        prompter.encode(b"a", photo())


def test_a_model_of_another_kind_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "detr"}')
    with pytest.raises(InputError, match="is no SAM 2"):
        Prompter(MediaSettings(prompt_model=str(tmp_path))).encode(b"a", photo())
