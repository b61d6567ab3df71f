"""What the contract suite leaves open about the example in the docs."""

import io
import re
from pathlib import Path

import pytest
from PIL import Image

from docs.examples.rating import Stars
from rsel_backend import Campaign
from rsel_backend.errors import InputError
from rsel_backend.kinds.registry import read_kind
from tests.support.data import COLOURS, swatch
from tests.support.kinds import SAMPLES, examples_registered
from tests.support.models import know_colours

PAGE = Path(__file__).parents[2] / "docs/how-to/add-a-kind.md"
CONFIG = SAMPLES["rating"].config([])


@pytest.fixture
def images(monkeypatch):
    know_colours(monkeypatch)
    with examples_registered():
        yield [Image.open(io.BytesIO(swatch(colour, row))) for row, colour in enumerate([*COLOURS] * 3)]


@pytest.mark.parametrize(
    ("votes", "merged"),
    [("5,1,3", "3"), ("1,1,3,4,5", "3"), ("5,2", "2"), (",2,4,5", "4"), (",,3", ""), (",3", None)],
)
def test_ratings_merge_to_their_median(votes, merged):
    assert Stars.merge(list(map(Stars, votes.split(",")))) == (None if merged is None else Stars(merged))


def test_a_rating_is_served_as_tags_unless_the_example_is_registered_and_asked_for():
    with examples_registered():
        assert [read_kind(CONFIG).name, read_kind(CONFIG, wanted="rating").name] == ["tags", "rating"]
    assert read_kind(CONFIG).name == "tags"
    with pytest.raises(InputError, match="there is no kind 'rating'"):
        read_kind(CONFIG, wanted="rating")


def test_another_scale_is_refused():
    with examples_registered(), pytest.raises(InputError, match="must offer 1 to 5 stars"):
        read_kind(CONFIG.replace("<Rating", '<Rating maxRating="10"'), wanted="rating")


def test_the_code_on_the_page_gives_the_median_and_prelabels_with_it(images):
    [code] = re.findall(r"```python\n(from rsel_backend.*?)```", PAGE.read_text(), re.DOTALL)
    exec(code, names := {"images": images})
    campaign = names["campaign"]
    assert campaign.labels == {0: 4}
    campaign.label([1, 2, 3], [1, 2, 5])
    campaign.save(file := io.BytesIO())
    file.seek(0)
    assert Campaign.load(file).prelabel().labels.tolist() == [4, 1, 2, 5] * 3


def test_none_of_these_merges_with_ratings(images):
    campaign = Campaign.from_images(images, kind="rating")
    campaign.label([0, 1, 2], [3, 3, 3], annotator="Ann")
    campaign.label_none([0, 1, 2], annotator="Ben")
    campaign.label([0], [5], annotator="Cho")
    campaign.label_none([1], annotator="Cho")
    assert campaign.labels == {0: 3}
    # The tied row is asked about again, and the row that most people could not rate is not.
    assert {1, 2} & set(campaign.propose(len(images)).tolist()) == {2}


@pytest.mark.parametrize("value", [0, 6, 2.5, True, "good", None])
def test_a_label_off_the_scale_is_refused(images, value):
    with pytest.raises(InputError, match=r"labels\[0\] is .*from 1 to 5"):
        Campaign.from_images(images, kind="rating").label([0], [value])


def test_classes_off_the_scale_are_refused_at_once(images):
    with pytest.raises(InputError, match="'good' is no rating"):
        Campaign.from_images(images, kind="rating", classes=["1", "good"])
