import pytest

from rsel_backend.service.web.sheets import selection
from tests.support.browser import served
from tests.support.sheet_page import SheetPage


@pytest.fixture
def sheet(rig, browser, monkeypatch):
    """A tab that is logged in as user 1, and whose clock stands still."""
    monkeypatch.setattr(selection, "HONEYPOT_PROBABILITY", 0)
    faults = []
    with browser.new_context(has_touch=True) as context, served(rig, context) as url:
        context.on("weberror", lambda fault: faults.append(fault.error))
        context.on("dialog", faults.append)
        context.clock.install(time=0)
        context.clock.pause_at(1_000)
        yield SheetPage(rig, context.new_page(), url)
        context.close()
    assert faults == []
