import csv

from tests.support.processes import rsel, wait_for_round
from tests.support.real_studio import label_batch, photo_project, true_class


def whole_job(studio, backend_url, folder):
    """From connecting to export, undo and disconnecting, with a backend that is running."""
    project = photo_project(studio, 48)
    rsel("connect", project, "--backend-url", backend_url, "--batch-size", 4)
    for number in (1, 2):
        label_batch(studio, project, wait_for_round(project, number)["batch"])
    wait_for_round(project, 3)
    assert "FAILED" not in rsel("doctor", project, check=False).stdout
    rsel("audit", project, "--size", 16, *studio.as_reviewer)
    for _ in range(16):
        studio.submit(task := studio.next_task(project), true_class(task))
    assert "Wrote 24" in rsel("accept", project, "--precision", 0.7, "--yes").stdout
    rsel("export", project, "-o", folder / "labels.csv")
    rows = list(csv.DictReader((folder / "labels.csv").open()))
    assert sum(row["label"] == row["image"].split(".")[-2] for row in rows) == len(rows) == 48
    assert "Removed 24" in rsel("accept", project, "--undo", "--yes").stdout
    rsel("disconnect", project, "--remove-predictions")
    assert studio.predictions(project) == []
    assert sum(task["is_labeled"] for task in studio.tasks(project).values()) == 24
