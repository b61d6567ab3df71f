"""Clips and timelines go round the same loop as images."""

import pytest

from rsel_backend.service.loop.sync import Wake
from tests.support.data import COLOURS
from tests.support.films import film, scenes
from tests.support.real_studio import config, ranges_in, timeline_config, timeline_result


def show(rig, label_config, films):
    rig.studio.project["label_config"] = label_config
    rig.studio.tasks = {task: rig.studio.tasks[task] for task in films}
    rig.studio.files = {rig.studio.tasks[task]["data"]["photo"]: data for task, data in films.items()}


def test_clips_are_classified_whole(rig):
    films = {task: film(scenes((rig.studio.truth(task), 0.2), seed=task)) for task in range(1, 17)}
    show(rig, config(COLOURS).replace("<Image", "<Video"), films | {17: b"no film"})
    status = rig.label(rig.settle().batch)
    assert rig.studio.prelabels() == {task: rig.studio.truth(task) for task in rig.studio.prelabels()}
    assert (status.n_prelabelled, status.failures[0].reason[:11]) == (12, "not a video")


@pytest.mark.parametrize(("attribute", "rate"), [("", 24), ('frameRate="10"', 10), ('framerate="0.02"', 50)])
def test_ranges_train_the_model_and_whole_timelines_come_back_in_the_tags_frames(rig, attribute, rate):
    usual = ("red", 3), ("green", 2)
    films = {task: film(scenes(*usual, seed=task)) for task in range(1, 7)}
    films[7] = film(scenes(("green", 2), ("red", 0.16), ("green", 1.84), ("red", 3.2)))
    films[8] = film(scenes(*usual, ("blue", 4)))
    show(rig, timeline_config(COLOURS, attribute), films)
    drawn = [(1, 3 * rate, "red"), (3 * rate + 1, 4 * rate, "green")]
    rig.studio.annotate(1, result=timeline_result(drawn))
    rig.studio.annotate(1, result=timeline_result(drawn[:1]))

    status = rig.set_options(batch_size=1)

    assert (status.batch, rig.studio.batch(), status.segments[0].start >= 5) == ([8], [8], True)
    assert ranges_in(rig.studio.shown()[2]["result"]) == [drawn[0], (3 * rate + 1, 5 * rate, "green")]
    assert ranges_in(rig.studio.shown()[7]["result"]) == [
        (1, 4 * rate, "green"),
        (4 * rate + 1, round(7.2 * rate), "red"),
    ]
    http = rig.http()
    assert http.get("summary").json()["classes"][0] == {
        "label": "red",
        "labelled": 1,
        "accepted": 0,
        "prelabelled": 7,
    }
    assert all(http.get(path).is_success for path in ("map", "batch", "findings", "tasks/8", "tasks/8/thumbnail?at=6"))

    rig.studio.annotate(8, result=timeline_result([(5 * rate + 1, 9 * rate, "blue")]))
    after = rig.settle(Wake.CHANGES)
    rig.restart()
    assert (after.round, after.n_labelled, rig.settle()) == (2, 2, after)
