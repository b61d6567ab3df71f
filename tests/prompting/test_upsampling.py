"""From coarse logits to a mask."""

import numpy as np
import pytest
import torch

from rsel_backend.prompting import Prompt
from rsel_backend.prompting.upsampling import to_mask

CLICK = Prompt([(0.5, 0.5, True)])


def disc(x, y, radius, n=64):
    rows, columns = np.mgrid[:n, :n]
    return (radius - np.hypot(columns - x, rows - y)).astype(np.float32)


@pytest.mark.parametrize("size", [(64, 64), (333, 207), (100, 900)])
@pytest.mark.parametrize("middle", [(20.3, 40.1), (1.2, 62.6)])
def test_it_is_what_enlarging_the_whole_image_gives(size, middle):
    logits = disc(*middle, 9.37)
    whole = torch.nn.functional.interpolate(torch.from_numpy(logits)[None, None], size[::-1], mode="bilinear")
    assert np.array_equal(to_mask(logits, size, CLICK).pixels, whole[0, 0] > 0)


def test_an_image_may_be_smaller_than_the_logits():
    logits = disc(32, 32, 20)
    assert to_mask(logits, (16, 8), CLICK).area == pytest.approx((logits > 0).mean(), abs=0.03)
    assert to_mask(disc(32, 32, 99), (1, 1), CLICK).n_pixels == 1


def test_specks_and_pinholes_go_unless_they_were_clicked_for():
    logits = np.max([disc(24, 24, 18.5), disc(52, 52, 6.5), disc(58, 4, 1.5)], axis=0)
    logits = np.min([logits, -disc(18, 24, 5.5), -disc(32, 24, 1.5)], axis=0)
    part, speck, hole, pinhole = (52, 52), (4, 58), (24, 18), (24, 32)
    pixels = to_mask(logits, (64, 64), Prompt([(0.4, 0.2, True)])).pixels
    assert [pixels[each] for each in (part, speck, hole, pinhole)] == [True, False, False, True]
    clicks = Prompt([(58.5 / 64, 4.5 / 64, True), (32.5 / 64, 24.5 / 64, False), (1, 1, False)])
    assert np.array_equal(to_mask(logits, (64, 64), clicks).pixels, logits > 0)


def test_a_mask_keeps_to_its_box_and_to_any_click_beyond_it():
    everywhere, box = np.ones((64, 64), np.float32), (0.2, 0.3, 0.4, 0.8)
    assert to_mask(everywhere, (1000, 1000), Prompt(box=box))[:4] == (194, 285, 406, 815)
    assert to_mask(everywhere, (1000, 1000), Prompt([(0.7, 0.5, True)], box)).right == 715
    assert to_mask(everywhere, (1000, 1000), Prompt(box=(1, 1, 1, 1)))[:4] == (999, 999, 1000, 1000)


def test_there_may_be_no_mask():
    assert to_mask(disc(5, 5, -1), (100, 100), CLICK) is None
    assert to_mask(disc(5, 5, 3), (100, 100), Prompt(box=(0.5, 0.5, 0.9, 0.9))) is None
    assert to_mask(disc(5, 5, 99), (100, 100), Prompt(box=(1.2, 1.2, 1.5, 1.5))) is None
