"""A browser tab keeps its config until the page is loaded again, so an answer can be newer than a class and lack it."""

from datetime import UTC, datetime, timedelta

import pytest

from rsel_backend.service.loop.sync import Wake
from tests.support.boxed import MIDDLE, boxes_config, boxes_result
from tests.support.real_studio import result, tags_config

FORMS = {
    "tags": (tags_config, result),
    "boxes": (boxes_config, lambda *names: boxes_result([(name, *MIDDLE) for name in names])),
}


@pytest.mark.parametrize(("config", "written"), FORMS.values(), ids=FORMS)
def test_an_added_class_is_unknown_until_that_person_has_chosen_it_by_hand(rig, config, written):
    def answer(task, person, *names, origin="manual", **fields):
        items = [item | {"origin": origin} for item in written(*names)]
        rig.studio.annotate(task, result=items, completed_by=person, updated_by=person, **fields)

    rig.studio.project["label_config"] = config(["red"])
    answer(1, 1, "red")
    rig.settle(Wake.EVERYTHING)
    rig.studio.project["label_config"] = config(["red", "blue", "green"])
    rig.settle(Wake.EVERYTHING)
    answer(2, 1, "red")
    answer(3, 2, "red")
    answer(9, 2, "blue")
    answer(4, 2, "red")
    answer(5, 1, "red", "blue", origin="prediction")
    answer(6, 1, "red")
    answer(7, 1, "red", updated_at=(datetime.now(UTC) + timedelta(days=15)).isoformat())
    lines = rig.export()
    assert {task: line["unknown"] for task, line in lines.items()} == {
        **dict.fromkeys((1, 2, 3, 5, 6), "blue;green"),
        **dict.fromkeys((4, 7, 9), ""),
    }
    # A box of the pre-label is drawn whatever the config, but its tick is not.
    assert ("blue" in lines[5]["label"]) == (config is boxes_config)
