"""A close-up of a mask shows its outline, and not only the rectangle around it."""

from io import BytesIO

import numpy as np
from PIL import Image

from rsel_backend.kinds.objects.claims import object_claim
from rsel_backend.kinds.registry import read_kind
from rsel_backend.labels.masks import Mask, MaskedObjects, masked
from rsel_backend.service.loop.sync import Wake
from rsel_backend.service.web.sheets.selection import SheetSelector
from tests.support.data import encoded
from tests.support.mask_forms import disc, masks_config

KIND = read_kind(CONFIG := masks_config(["red", "green"]))
RING = masked("red", Mask.of(disc((200, 200), 100, 100, 50) & ~disc((200, 200), 100, 100, 25)))


def test_a_close_up_draws_the_outline_of_a_claims_mask(rig, monkeypatch):
    monkeypatch.setattr("rsel_backend.service.loop.job_runner.JobRunner.follow", lambda *_: None)
    rig.studio.project["label_config"] = CONFIG
    rig.studio.files[rig.studio.tasks[1]["data"]["photo"]] = encoded(Image.new("RGB", (200, 200)))
    rig.studio.annotate(1, result=KIND.form.write(MaskedObjects.of([RING])))
    rig.settle(Wake.EVERYTHING)
    # No model is trained here, so the sheet is given its claim.
    monkeypatch.setattr(SheetSelector, "chooser", lambda own, *_: lambda _: {2: own._slot(2, object_claim(RING))})
    [tile] = (sheet := rig.post("sheets", person=1, reader="a"))["tiles"]
    assert sheet["example_outlines"] == [tile["outline"]]

    def thumbnail(outline):
        return rig.http().get("tasks/1/thumbnail", params={"spot": tile["spot"], "outline": outline})

    rows, columns = (np.asarray(Image.open(BytesIO(thumbnail(tile["outline"]).content)))[..., 0] > 110).nonzero()
    radii = np.hypot(rows - 127.5, columns - 127.5) * 180 / 256
    inner, outer = abs(radii - 25) < 3, abs(radii - 50) < 3
    assert inner.sum() > 200 and outer.sum() > 400 and (inner | outer).all()
    assert [thumbnail(each).status_code for each in ("A", "AAA", "_____", "é")] == [200, 200, 200, 422]
