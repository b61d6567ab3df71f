"""A project that is already in use, every kind of image address, and `rsel doctor`, on a real Label Studio."""

import base64
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from rsel_backend.errors import UnreadableImage
from rsel_backend.kinds.registry import read_kind
from rsel_backend.studio import tabs
from rsel_backend.studio.backend import BackendRecord
from rsel_backend.studio.client import StudioClient, StudioError
from rsel_backend.studio.hosts import HostPolicy
from rsel_backend.studio.images import ImageFetcher
from rsel_backend.studio.tasks import TaskMirror, task_filter
from tests.support.data import photo_crops
from tests.support.processes import backend, free_port, rsel, wait_for, wait_for_round
from tests.support.real_studio import CLASSES, config, photo_project, result, true_class
from tests.support.servers import echo_server, proxy

pytestmark = pytest.mark.studio

TWO_IMAGES = config([*CLASSES, "None of these"]).replace(
    "</View>",
    '<Image name="back" value="$back"/><Choices name="side" toName="back"><Choice value="x"/></Choices></View>',
)


def everything(studio, project):
    """All of a project that its owner made."""
    get, settings = studio.client.get, ("sampling", "model_version", "label_config", "maximum_annotations")
    tasks = get("api/tasks/", project=project, page_size=1_000, fields="all")["tasks"]
    annotations = [
        {name: each[name] for name in ("id", "result", "updated_at")} for task in tasks for each in task["annotations"]
    ]
    predictions = [(row["id"], row["result"], row["updated_at"]) for row in studio.predictions(project)]
    lists = [get(path, project=project) for path in ("api/ml/", "api/webhooks/", "api/dm/views/")]
    return [get(f"api/projects/{project}/")[name] for name in settings], annotations, predictions, lists


@pytest.mark.slow
def test_a_project_in_use_is_served_within_a_tab_and_left_as_it_was(studio, served):
    (log, port), url = served
    project = studio.create_project(TWO_IMAGES)
    tasks = [
        {
            "data": {
                "photo": f"data:image/jpeg;base64,{base64.b64encode(data).decode()}",
                "back": "/none.jpg",
                "name": name,
            },
            "annotations": [{"result": result(name)}] * (1 + number % 2) * (number < 12),
            "predictions": [{"result": result("lake"), "model_version": "theirs", "score": 0}],
        }
        for number, (name, data) in enumerate(photo_crops(36))
    ]
    tasks[0]["annotations"] = [{"result": result("None of these")}]
    tasks[1]["annotations"][1] = {"result": result("flower")}  # Ten labels are too few for the model to break this tie.
    studio.client.post(f"api/projects/{project}/import", tasks)
    studio.client.patch(f"api/projects/{project}/", {"sampling": "Uniform sampling", "model_version": "theirs"})
    no_lakes = task_filter(("data.name", "not_equal", "String", "lake"))
    studio.client.post("api/dm/views/", {"project": project, "data": {"title": "No lakes", "filters": no_lakes}})
    before, connect = everything(studio, project), ("connect", project, "--backend-url", url, "--batch-size", 3)

    with backend(log, port):
        assert "--control NAME" in rsel(*connect, check=False).stderr
        connect += ("--control", "scene", "--tab", "No lakes")
        planned = rsel(*connect, "--dry-run").stdout
        assert "in place of those of 'theirs'" in planned
        assert everything(studio, project) == before
        assert [line for line in rsel(*connect).stdout.split("\n") if line[:1] == " "] == [
            line for line in planned.split("\n") if line[:1] == " "
        ]
        status = wait_for_round(project, 1)

        assert status["left_out"] == {
            "marked as none of the classes": 1,
            "with annotators evenly split": 1,
            "outside the tab": 8,
        }
        names, rows = (
            {task: found["data"]["name"] for task, found in studio.tasks(project).items()},
            studio.current_rows(project),
        )
        assert all(row["result"] == result(names[task]) != result("lake") for task, row in rows.items())
        assert (len(rows), studio.next_task(project)["id"]) == (16, status["batch"][0])
        tabs.add_batch_tab(studio.client, project)
        shown = studio.client.get("api/tasks/", view=tabs.find_tab(studio.client, project, tabs.BATCH_TAB)["id"])[
            "tasks"
        ]
        assert [task["id"] for task in shown] == status["batch"]

        assert "Removed our 16 predictions" in rsel("disconnect", project, "--remove-predictions").stdout
    assert everything(studio, project) == before


@pytest.mark.slow
def test_doubled_webhooks_bulk_copies_and_deletions(studio, served, monkeypatch):
    (log, port), url = served
    monkeypatch.setenv("RSEL_BATCH_SIZE", "4")
    project = photo_project(studio, 24)
    with backend(log, port):
        rsel("connect", project, "--backend-url", url)
        picks, tasks = wait_for_round(project, 1)["batch"], studio.tasks(project)
        webhook = studio.client.get("api/webhooks/", project=project)[0]
        studio.client.delete(f"api/webhooks/{webhook['id']}/")
        for task in picks:
            studio.submit({"id": task, "predictions": []}, true_class(tasks[task]))
        event = {"action": "ANNOTATION_CREATED", "project": {"id": project}}
        assert all(ThreadPoolExecutor(8).map(lambda _: httpx.post(f"{url}/webhook", json=event).is_success, range(16)))
        status = wait_for_round(project, 2)
        assert (status["round"], status["n_labelled"]) == (2, 4)

        copied, deleted, skipped, empty = status["batch"]
        body = {"selectedItems": {"all": False, "included": [copied]}, "model_version": status["version"]}
        studio.client.post(f"api/dm/actions?project={project}&id=predictions_to_annotations", body)
        studio.client.post(f"api/tasks/{skipped}/annotations/", {"result": [], "was_cancelled": True, "lead_time": 1})
        studio.client.post(f"api/tasks/{empty}/annotations/", {"result": [], "lead_time": 1})
        studio.client.delete(f"api/tasks/{deleted}/")
        status = wait_for(lambda: (found := wait_for_round(project, 3))["n_tasks"] == 23 and found)
        assert (status["n_labelled"], list(status["left_out"].values())) == (4, [1, 1, 1])
        assert not {copied, deleted, skipped, empty} & set(status["batch"])


@pytest.mark.slow
def test_more_than_a_thousand_uploads_can_be_read(studio):
    project = studio.create_project(config(CLASSES))
    studio.upload(project, {f"{number}.png": b"x" for number in range(1_050)})
    mirror = TaskMirror(studio.client, project, read_kind(config(CLASSES)).form, set())
    mirror.read_all()
    assert len(mirror.tasks) == 1_050


@pytest.mark.slow
def test_doctor_names_each_fault(studio, served, monkeypatch, tmp_path):
    (log, port), url = served
    project = photo_project(studio, 3)

    def faults(*arguments, **variables):
        with monkeypatch.context() as patched:
            for name, value in ({"RSEL_DEVICE": "cpu"} | variables).items():
                patched.setenv(name, value)
            done = rsel("doctor", project, *arguments, check=False)
        found = {line.split()[1]: line for line in done.stdout.splitlines() if line.startswith("FAILED")}
        assert (done.returncode, done.stderr) == (int(bool(found)), "")
        assert studio.token not in done.stdout
        return found

    def check(found, **wanted):
        assert found.keys() == wanted.keys()
        assert all(words in found[subject] for subject, words in wanted.items()), found

    (tmp_path / "file").touch()
    broken = {
        "RSEL_DATA_DIR": f"{tmp_path}/file/x",
        "RSEL_ENCODER": str(tmp_path),
        "LABEL_STUDIO_URL": f"http://127.0.0.1:{free_port()}",
    }
    check(
        faults(**broken), Disk="RSEL_DATA_DIR", Model="RSEL_ENCODER", Backend="rsel serve", Address="LABEL_STUDIO_URL"
    )
    check(faults("--backend-url", url), Backend="rsel serve", Callback="cannot reach a backend", Queue="not connected")
    with backend(log, port):
        check(faults(LABEL_STUDIO_API_KEY="wrong"), Token="LABEL_STUDIO_API_KEY")
        rsel("connect", project, "--backend-url", url)
        wait_for_round(project, 1)
        before = everything(studio, project)[:3]
        assert (faults(), everything(studio, project)[:3], len(studio.client.get("api/ml/", project=project))) == (
            {},
            before,
            1,
        )
    studio.client.patch(f"api/projects/{project}/", {"sampling": "Uniform sampling"})
    for task in studio.tasks(project):
        studio.client.patch(f"api/tasks/{task}/", {"data": {"photo": "/data/upload/absent.jpg"}})
    check(faults(), Backend="", Callback="", Image="Check that it shows", Queue="sampling is 'Uniform sampling'")
    ellipses = config(CLASSES).replace("Choices", "EllipseLabels").replace("Choice", "Label")
    studio.client.patch(f"api/projects/{project}/", {"label_config": ellipses})
    assert "draws points or shapes" in faults()["Config"]


def test_the_guard_against_private_addresses_is_recognised(studio):
    with echo_server() as ours, pytest.raises(StudioError, match="USER_ADDITIONAL_BANNED_SUBNETS"):
        banned = ours.url.replace("127.0.0.1", "0.0.0.0")  # the same server, by an address that is on the list
        BackendRecord(studio.client, photo_project(studio, 1), banned, "secret").check_permitted()
    assert ours.paths == []


@pytest.fixture
def photo():
    return next(photo_crops(1))[1]


def test_uploads_and_local_files_load_under_a_prefix_with_either_token_and_after_it_expires(studio, photo):
    project = studio.create_project(config(CLASSES))
    studio.upload(project, {"a.jpg": photo})
    (folder := studio.folder / "files" / "own").mkdir()
    (folder / "b c.jpg").write_bytes(photo)
    studio.client.post("api/storages/localfiles/", {"project": project, "path": str(folder)})
    [(task, found)] = studio.tasks(project).items()
    with proxy(studio.url, "/tools/studio") as prefixed, echo_server() as other:
        for url, token in ((studio.url, studio.legacy_token), (prefixed.url, studio.token)):
            client = StudioClient(url, token)
            fetcher = ImageFetcher(client, hosts=HostPolicy(other.url.removeprefix("http://")))
            assert fetcher.fetch(task, found["data"]["photo"]) == photo
            client._access = "no.longer.valid"
            assert fetcher.fetch(task, "/data/local-files/?d=own/b%20c.jpg") == photo
            assert fetcher.fetch(task, f"{other.url}/a?to={other.url}/b") == b"/b"
    assert other.credentials == []


@pytest.mark.slow
@pytest.mark.parametrize("presign", [True, False])
def test_s3_addresses_load_through_label_studio(studio, photo, presign):
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port := free_port())
    server.start()
    try:
        keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy", "region_name": "us-east-1"}
        s3 = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}", **keys)
        s3.create_bucket(Bucket="photos")
        s3.put_object(Bucket="photos", Key="día 1/a.jpg", Body=photo, ContentType="image/jpeg")
        project = studio.create_project(config(CLASSES))
        storage = {
            "project": project,
            "bucket": "photos",
            "s3_endpoint": f"http://127.0.0.1:{port}",
            "presign": presign,
        }
        storage = studio.client.post(
            "api/storages/s3/", storage | keys | {"use_blob_urls": True, "recursive_scan": True}
        )
        studio.client.post(f"api/storages/s3/{storage['id']}/sync", {})
        [task] = studio.tasks(project)
        if presign:
            with pytest.raises(UnreadableImage, match=f"RSEL_IMAGE_HOSTS='public,127.0.0.1:{port}'"):
                ImageFetcher(studio.client).fetch(task, "s3://photos/día 1/a.jpg")
        hosts = HostPolicy(f"127.0.0.1:{port}" if presign else None)
        assert ImageFetcher(studio.client, hosts=hosts).fetch(task, "s3://photos/día 1/a.jpg") == photo
    finally:
        server.stop()
