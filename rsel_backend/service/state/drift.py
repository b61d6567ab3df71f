"""The record of a project's checks for drift. It is stored as JSON, so a new field needs a default."""

from pydantic import BaseModel

from rsel_backend.text import count


class Alert(BaseModel):
    """A change that was found. `kinds.drift.Change` explains the fields that it shares."""

    number: int
    at: str
    release: int  # the release that the arrivals were compared with
    cause: str
    summary: str
    advice: str
    p_value: float
    tasks: list[int]
    representatives: list[int]  # those that were queued
    shares: dict[str, tuple[float, float]] = {}


class DriftStatus(BaseModel):
    release: int = 0  # the release that arrivals are compared with, or 0 before the first
    n_arrivals: int = 0
    n_checked: int = 0  # the arrivals that a check has covered
    was_too_few: bool = False  # whether the last check had too few independent images for any test
    alerts: list[Alert] = []

    def __str__(self) -> str:
        if not self.n_arrivals:
            return ""
        arrived = f"{count(self.n_arrivals, 'task')} came after release {self.release}."
        if self.was_too_few:
            return f"{arrived} Too few are independent to test for drift: copies and frames of one video count once."
        if not self.n_checked:
            return f"{arrived} They have not been tested for drift yet."
        return f"{arrived} {self.n_checked:,} have been tested for drift."

    def advice_on(self, alert: Alert) -> str:
        is_past = alert.release < self.release
        return f"The set has been finished again since, in release {self.release}." if is_past else alert.advice


class DriftRecord(DriftStatus):
    n_checks: int = 0  # since that release
    # The last task of each recent check. The first entry is where the windows start: 0, or the check of the last alarm.
    edges: list[int] = [0]
    n_alerts: int = 0  # with those that are gone

    @property
    def status(self) -> DriftStatus:
        return DriftStatus(**{name: getattr(self, name) for name in DriftStatus.model_fields})
