"""The service and `Campaign.finish` follow one driver, so the same model and answers give them the same draws."""

from types import SimpleNamespace

import numpy as np

from rsel_backend import Campaign
from rsel_backend.core.certify.driver import seeded
from rsel_backend.core.estimator import Prelabels, mapped
from rsel_backend.kinds.learner import Learner
from rsel_backend.labels.answer import OneClass, Prelabel
from rsel_backend.service.loop.sync import Wake

N, SEED = 200, 3
# The smallest draw is more than half of this, so the service does not draw ahead of the answers.
BATCH = 8


def test_the_service_and_a_campaign_make_the_same_draws_from_the_same_answers(rig, monkeypatch):
    rig.studio.add_tasks(N - len(rig.studio.tasks))
    tasks, rng = np.array(sorted(rig.studio.tasks)), np.random.default_rng(0)
    labels = mapped(np.array(list(map(rig.studio.truth, tasks)), object), OneClass)
    confidence = np.where(np.arange(N) % 12, rng.uniform(0.97, 1, N), 0.6)
    rig.studio.misleading = set(tasks[rng.random(N) > confidence].tolist())

    # The service draws before it retrains, so that nobody waits. Both therefore get a model that never changes.
    by_task = dict(zip(tasks.tolist(), map(Prelabel, labels, confidence), strict=True))
    monkeypatch.setattr(Learner, "task_prelabels", lambda *_: by_task)
    fit = SimpleNamespace(prelabels=Prelabels(labels, confidence, *[np.zeros(N)] * 3), pick=lambda *given: given[1][:1])
    monkeypatch.setattr(Learner, "opinions", lambda *_: {})
    fit.opinions = {}
    campaign = Campaign(np.ones((N, 2)), seed=SEED)
    campaign.state.loop.estimator = SimpleNamespace(fit=lambda *_: fit)

    rig.generators = seeded(SEED)
    rig.restart()
    rig.set_options(batch_size=BATCH)
    rig.run("finish", 1, "--accuracy", 0.95, "--reviewer", "annotator2@example.com")
    plan, status = campaign.finish(0.95, reviewers=["2"]), rig.settle()
    asked = {"teaching": [], "mending": [], "proving": []}

    def whose_turn():
        """The reviewer gives no training label, so those are frozen and drawn too."""
        rig.studio.person = 1 if status.plan and status.plan.stage == "teaching" else 2
        return str(rig.studio.person)

    while len(rows := plan.next(BATCH, annotator=whose_turn())):
        assert status.plan.stage == plan.stage
        if plan.stage == "teaching":
            rows = np.searchsorted(tasks, status.batch)
            campaign.state.roster.asked.clear()  # The service's picks take the place of the campaign's.
        served = rig.studio.stream()[: len(rows)]
        assert set(map(rig.studio.original, served)) == set(tasks[rows].tolist())
        asked[plan.stage] += tasks[rows].tolist()
        campaign.label(rows, list(map(rig.studio.truth, tasks[rows])), annotator=whose_turn())
        # An answer to a copy would be read a step later, and the service would draw ahead of it.
        for task in tasks[rows].tolist():
            rig.studio.submit(task)
        status = rig.settle(Wake.CHANGES)

    (audit,) = rig.audits()
    assert (plan.proven, status.plan, list(audit.sample)) == (True, None, asked["proving"])
    assert all(asked.values()) and rig.studio.misleading.intersection(audit.sample)
    assert audit.sample.keys() & set(asked["teaching"])
    assert [line["label"] for _, line in sorted(rig.export().items())] == plan.labels.tolist()
