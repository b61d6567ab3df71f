"""Choosing among the three answers to a click."""

import numpy as np
import pytest

from rsel_backend.encoders.pretrained.patches import PatchMap
from rsel_backend.encoders.pretrained.sam import SamModel
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.labels.masks import Mask, MaskedObjects, masked
from rsel_backend.prompting import Preference, Prompt, Prompter
from rsel_backend.prompting.clicks import simulated_click
from rsel_backend.prompting.preference import Candidates
from rsel_backend.prompting.prompter import MOST_CLICKS

CLICK = Prompt([(0.5, 0.5, True)])


def square(half):
    return Mask.of(np.ones((2 * half, 2 * half), bool), (32, 32), (16 - half, 16 - half))


PART, OBJECT, GROUP = map(square, (2, 6, 14))


@pytest.fixture
def decoded(monkeypatch):
    """The model answers every click with the same three squares, and expects most of the largest."""
    prompts, logits = [], np.float32([each.pixels * 10.0 - 5 for each in (PART, OBJECT, GROUP)])

    def decode(_, patches, given):
        prompts.extend(given)
        return ((at, logits, np.array([0.7, 0.6, 0.9])) for at in range(len(given)))

    monkeypatch.setattr(SamModel, "encode", lambda *_: PatchMap.of(np.zeros((8, 8, 1)), (32, 32)))
    monkeypatch.setattr(SamModel, "decode", decode)
    monkeypatch.setattr(SamModel, "load", lambda _: None)
    monkeypatch.delenv("RSEL_PROMPT_MODEL")
    return prompts


def labelled(prompter, n_images, *objects):
    labels = {bytes([number]): MaskedObjects.of(objects) for number in range(n_images)}
    for content in labels:
        prompter.encode(content, b"")
    return labels


def test_labels_overrule_the_model_for_each_class(decoded):
    prompter = Prompter(MediaSettings())
    preference = prompter.learn(labelled(prompter, 6, masked("eye", PART), masked("face", OBJECT)))
    assert prompter.mask(b"\0", CLICK, "eye") == GROUP
    assert [prompter.mask(b"\0", CLICK, name, preference) for name in ("eye", "face")] == [PART, OBJECT]
    assert prompter.mask(b"\0", CLICK, "a new class", preference) in (PART, OBJECT)


def test_learning_is_bounded_and_encodes_nothing(decoded):
    prompter = Prompter(MediaSettings())
    assert prompter.learn({b"not encoded": MaskedObjects.of([masked("eye", PART)])}) == Preference()
    assert prompter.learn(labelled(prompter, 2)) == Preference()
    prompter.learn(labelled(prompter, 70, masked("eye", PART), masked("face", OBJECT)))
    assert len(decoded) == MOST_CLICKS


def test_an_empty_answer_is_passed_over():
    assert Preference().choose(Candidates(np.array([0.9, 0.2, 0.1]), np.ones(3), np.array([0, 0.1, 0.2])), "a") == 1


def test_a_simulated_click_lies_on_its_object_even_if_that_is_a_ring_or_a_thin_line():
    distances = np.hypot(*np.mgrid[-150:150, -200:200])
    for pixels in (distances > 100) & (distances < 140), np.eye(300, 400, dtype=bool)[::-1]:
        [(x, y, is_positive)] = simulated_click(Mask.of(pixels), np.random.default_rng(0)).points
        assert is_positive and pixels[int(y * 300), int(x * 400)]
