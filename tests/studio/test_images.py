import time
from contextlib import contextmanager
from email.utils import formatdate

import pytest

from rsel_backend.errors import UnreadableImage
from rsel_backend.service.settings import Settings
from rsel_backend.studio import images
from rsel_backend.studio.client import StudioClient, StudioError
from rsel_backend.studio.hosts import HostPolicy
from tests.support.processes import free_port
from tests.support.servers import echo_server


@contextmanager
def server():
    with echo_server() as seen:
        yield seen.url, seen.credentials


@pytest.mark.parametrize(
    ("image", "path"),
    [
        ("/data/upload/1/a.png", "/ls/data/upload/1/a.png"),
        ("/ls/data/upload/1/a.png", "/ls/data/upload/1/a.png"),
        ("/data/local-files/?d=a%20b.png", "/ls/data/local-files/?d=a%20b.png"),
        ("{url}/ls/data/local-files/?d=a.png", "/ls/data/local-files/?d=a.png"),
        ("https://public.test/data/upload/1/a.png", "/ls/data/upload/1/a.png"),
        ("/old/prefix/data/upload/1/a.png", "/ls/data/upload/1/a.png"),
        ("/ls//data/upload/1/a.png", "/ls/data/upload/1/a.png"),
        ("upload/1/a.png", "/ls/data/upload/1/a.png"),
        ("/old/storage-data/uploaded/?filepath=upload/1/a", "/ls/storage-data/uploaded/?filepath=upload/1/a"),
        ("/data/local-files/?d=x/data/upload/a.png", "/ls/data/local-files/?d=x/data/upload/a.png"),
        ("azure-spi://b/k", "/ls/tasks/7/presign/?fileuri=YXp1cmUtc3BpOi8vYi9r"),
        ("s3://b/k", "/ls/tasks/7/presign/?fileuri=czM6Ly9iL2s%3D"),
    ],
)
def test_label_studios_files_are_fetched_with_the_token(image, path):
    with server() as (url, credentials):
        fetcher = images.ImageFetcher(StudioClient(f"{url}/ls", "secret"), "https://public.test")
        assert fetcher.fetch(7, image.format(url=url)) == path.encode()
    assert credentials == ["Token secret"]


def test_no_other_server_or_route_sees_the_token():
    with server() as (studio, at_studio), server() as (other, at_other):
        fetcher = images.ImageFetcher(StudioClient(studio, "secret"), hosts=HostPolicy("127.0.0.1"))
        for image in ("/api/projects/1/next", "/data/../api/x", "/data/%2e%2e/api/x"):
            fetcher.fetch(1, image)
        assert at_studio == []
        for image in (f"/data/a?to={other}/b", f"{other}/b", f"{other.removeprefix('http:')}/b"):
            assert fetcher.fetch(1, image) == b"/b"
        assert at_other == []


def test_a_served_folders_images_are_read_from_disk_and_no_other_file_is(tmp_path):
    home = "0123456789ab"
    for name in (f"files/{home}/images/a b+.png", f"files/{home}/other.png", "login.json"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("on disk")
    with server() as (url, credentials):
        fetcher = images.ImageFetcher(StudioClient(url, "secret"), document_root=tmp_path / "files")
        for path in (f"{home}/images/a%20b%2B.png", f"{home}/id-0000002a/../images/a%20b%2B.png"):
            assert fetcher.fetch(1, f"/data/local-files/?d={path}") == b"on disk"
        with pytest.raises(UnreadableImage, match="no such file"):
            fetcher.fetch(1, f"/data/local-files/?d={home}/images/gone.png")
        assert credentials == []
        for path in (f"{home}/images/../other.png", f"{home}/images/../../../login.json", tmp_path / "login.json"):
            assert fetcher.fetch(1, f"/data/local-files/?d={path}").startswith(b"/data/local-files/")


def test_only_the_embedded_label_studios_files_are_read_from_disk(tmp_path):
    (file := tmp_path / "studio/files/0123456789ab/images/a.png").parent.mkdir(parents=True)
    file.write_text("on disk")
    (tmp_path / "studio/login.json").write_text('{"password": "p", "token": "own"}')
    with server() as (url, _):
        (tmp_path / "studio/address.txt").write_text(url)

        def is_from_disk(token, **options):
            settings = Settings(data_dir=tmp_path, LABEL_STUDIO_URL=url, LABEL_STUDIO_API_KEY=token)
            fetcher = settings.fetcher(settings.client(), **options)
            return fetcher.fetch(1, "/data/local-files/?d=0123456789ab/images/a.png") == b"on disk"

        assert [is_from_disk("own"), is_from_disk("other"), is_from_disk("own", from_disk=False)] == [
            True,
            False,
            False,
        ]


def test_a_data_uri_is_decoded():
    assert images.ImageFetcher(StudioClient("http://studio.test", "t")).fetch(1, "data:image/png;base64,YWJj") == b"abc"


@pytest.mark.parametrize(
    ("image", "reason"),
    [
        ("", "has no image"),
        ("/data/missing", "404"),
        ("/data/upload/4/missing", "uploaded to project 4.*upload the images again"),
        ("file:///a.png", "not supported"),
        ("/data/" + "x" * 99, "larger than"),
        ("data:x", "cannot be fetched"),
    ],
)
def test_a_fault_of_one_image_has_a_reason(image, reason, monkeypatch):
    monkeypatch.setattr(images, "MAX_BYTES", 50)
    with server() as (url, _), pytest.raises(UnreadableImage, match=reason):
        images.ImageFetcher(StudioClient(url, "t")).fetch(1, image)


def test_label_studio_being_down_is_no_fault_of_the_image():
    with pytest.raises(StudioError, match="cannot reach"):
        images.ImageFetcher(StudioClient(f"http://127.0.0.1:{free_port()}", "t")).fetch(1, "/data/a.png")


@pytest.mark.parametrize(
    ("told", "waited"), [("7", 7), (lambda: formatdate(time.time() + 30, usegmt=True), 30), ("?", 1)]
)
@pytest.mark.parametrize("asked", ["the api", "label studio's file", "another server"])
def test_we_give_our_name_and_wait_as_we_are_told(asked, told, waited, monkeypatch):
    agents, waits = [], []
    monkeypatch.setattr(time, "sleep", waits.append)

    def limited(handler):
        agents.append(handler.headers["User-Agent"])
        handler.send_response(200 if waits else 429)
        handler.send_header("Retry-After", told() if callable(told) else told)
        handler.end_headers()
        handler.wfile.write(b"1")

    with echo_server(limited) as seen:
        client = StudioClient(seen.url, "t")
        image = "/data/a" if "file" in asked else f"{seen.url}/a"
        assert int(client.post("api/x", {}) if "api" in asked else images.ImageFetcher(client).fetch(1, image)) == 1
    assert waits == [pytest.approx(waited, abs=5)]
    assert [agent.partition("/")[0] for agent in agents] == ["rsel-backend"] * 2
