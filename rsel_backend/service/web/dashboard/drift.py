"""The dashboard's alerts of drift, with their images."""

from fastapi import APIRouter

from rsel_backend.core.drift.changes import FALSE_ALARM_RATE
from rsel_backend.service.loop.sync import Wake
from rsel_backend.service.loop.worker import Worker
from rsel_backend.service.web.dashboard.project_view import view_of
from rsel_backend.service.web.responses import Json


def add_drift(router: APIRouter, worker: Worker) -> None:
    store = worker.resources.store

    @router.get("/drift")
    def get_drift(project_id: int) -> Json:
        view = view_of(worker, project_id)
        drift = store.drift(view.project)
        alerts = [
            alert.model_dump(include={"number", "cause", "summary"})
            | {
                "advice": drift.advice_on(alert),
                "is_past": alert.release < drift.release,
                "queued": [task for task in view.showable(alert.representatives) if view.tasks[task].untouched],
                "cards": list(map(view.card, view.showable(dict.fromkeys(alert.representatives + alert.tasks)))),
            }
            for alert in drift.alerts
        ]
        return {"alerts": alerts, "false_alarm_rate": FALSE_ALARM_RATE}

    @router.post("/drift/{number}/dismiss")
    def post_dismiss_alert(project_id: int, number: int) -> None:
        with store.changing_drift(view_of(worker, project_id).project) as drift:
            drift.alerts = [each for each in drift.alerts if each.number != number]
        worker.wake(project_id, Wake.NOTHING)
