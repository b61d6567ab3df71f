"""Fetch a task's image. Whoever can import tasks chooses these URLs, so the token goes to Label Studio alone."""

import base64
import posixpath
import re
import time
from contextlib import closing
from http.cookiejar import CookieJar, DefaultCookiePolicy
from pathlib import Path
from urllib.request import urlopen

import httpx

from rsel_backend.errors import UnreadableImage
from rsel_backend.media.sources import read_file
from rsel_backend.studio.client import USER_AGENT, StudioClient, StudioError, with_retries
from rsel_backend.studio.hosts import GuardedTransport, HostPolicy, server_of

MAX_BYTES = 256 * 2**20
MAX_SECONDS = 120
MAX_REDIRECTS = 5
STORAGE_SCHEMES = ("s3", "gs", "azure-blob", "azure-spi")
# These are Label Studio's routes for files. A task must not make us call any other with our token.
_FILE_ROUTE = re.compile(r"data/|storage-data/|(tasks|projects)/\d+/(resolve|presign)/")
# A task keeps the prefix that Label Studio had at the time, which need not be in our address for it.
_STORED_PATH = re.compile(r"/(?!/)(?:[^?]*?/)??(?P<route>(?:data/upload|data/local-files|storage-data/uploaded)/.*)")
# These are the files that `rsel up` has Label Studio serve, from under its document root.
_OWN_FILE = re.compile(r"[0-9a-f]{12}/(images|previews)/[^\\]+")
_UPLOAD = re.compile(r"(?:data/|filepath=)upload/(\d+)/")


class ImageFetcher:
    """`public_url` is Label Studio's address in a browser, where that differs from the one that we use.

    With its `document_root`, a folder's images are read from disk, since serving one takes as long as embedding it.
    """

    def __init__(
        self,
        client: StudioClient,
        public_url: str | None = None,
        hosts: HostPolicy | None = None,
        document_root: Path | None = None,
    ) -> None:
        self._client, self._document_root = client, document_root
        self._public_url = public_url.rstrip("/") + "/" if public_url else None
        # Cookies ignore ports, so requests without the token get a client of their own, which keeps none.
        self._others = httpx.Client(
            headers=USER_AGENT,
            timeout=httpx.Timeout(30, connect=10),
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
            transport=GuardedTransport((hosts or HostPolicy()).also_allowing(*server_of(client.url))),
        )

    def fetch(self, task_id: int, image: str) -> bytes:
        """Raise `UnreadableImage` if this image is at fault, and `StudioError` if Label Studio is down."""
        if not image:
            raise UnreadableImage("the task has no image under the key that the label config names")
        try:
            if image[:5].lower() == "data:":
                with urlopen(image) as decoded:
                    return decoded.read()
            url = self._url(task_id, image)
            return read_file(file) if (file := self._on_disk(url)) else self._download(url)
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, OSError) as error:
            raise UnreadableImage(f"cannot be fetched: {str(error)[:200] or type(error).__name__}") from error

    def close(self) -> None:
        self._others.close()

    def _url(self, task_id: int, image: str) -> httpx.URL:
        studio = self._client.url
        if image.partition("://")[0] in STORAGE_SCHEMES:
            fileuri = base64.urlsafe_b64encode(image.encode()).decode()
            # Label Studio 1.13 has only this route. Later releases serve it with the same view as their `resolve/`.
            return studio.join(f"tasks/{task_id}/presign/").copy_with(params={"fileuri": fileuri})
        if self._public_url and image.startswith(self._public_url):
            return studio.join(image.removeprefix(self._public_url))
        if stored := _STORED_PATH.fullmatch(image):
            return studio.join(stored["route"])
        if re.match(r"upload/\d+/", image):  # as a Label Studio that keeps its uploads in a bucket stores them
            return studio.join(f"data/{image}")
        if image.startswith("/") and not image.startswith(("//", studio.path)):
            return studio.join(image[1:])  # Label Studio lives under a prefix that the task leaves out
        return studio.join(image)

    def _on_disk(self, url: httpx.URL) -> Path | None:
        if not (self._document_root and str(url).startswith(f"{self._client.url}data/local-files/?")):
            return None
        path = posixpath.normpath(["", *url.params.get_list("d")][-1])  # as Label Studio reads it
        return self._document_root / path if _OWN_FILE.fullmatch(path) else None

    def _download(self, url: httpx.URL) -> bytes:
        for _ in range(MAX_REDIRECTS + 1):
            with closing(self._open(url)) as response:
                if response.has_redirect_location:
                    url = url.join(response.headers["location"])
                    continue
                if response.status_code in (429, 502, 503, 504) and self._is_studio_file(url):
                    raise StudioError(
                        f"Label Studio at {self._client.address} is not answering ({response.status_code})"
                    )
                if not response.is_success:
                    raise UnreadableImage(
                        f"{url.host} answered {response.status_code} {response.reason_phrase}{self._cause(url)}"
                    )
                return _read(response)
        raise UnreadableImage(f"redirected more than {MAX_REDIRECTS} times")

    def _cause(self, url: httpx.URL) -> str:
        if not (upload := _UPLOAD.search(str(url))):
            return ""
        if not self._is_studio_file(url):
            return ". If that is Label Studio's address in a browser, set RSEL_STUDIO_PUBLIC_URL to it"
        return (
            f". It was uploaded to project {upload[1]}. If that project was deleted, or is in another Label Studio, "
            "upload the images again: an export holds no files"
        )

    def _open(self, url: httpx.URL) -> httpx.Response:
        if url.scheme not in ("http", "https"):
            raise UnreadableImage(f"{url.scheme}: addresses are not supported")
        if self._is_studio_file(url):
            return self._client.send(self._client.http.build_request("GET", url), stream=True)
        # A compressed answer could grow a thousandfold before we had counted it.
        request = self._others.build_request("GET", url, headers={"Accept-Encoding": "identity"})
        try:
            return with_retries(lambda: self._others.send(request, stream=True))
        except UnreadableImage as refused:
            raise UnreadableImage(f"{refused}{self._cause(url)}") from None

    def _is_studio_file(self, url: httpx.URL) -> bool:
        studio = self._client.url
        return (
            (url.scheme, url.host, url.port) == (studio.scheme, studio.host, studio.port)
            and url.path.startswith(studio.path)
            and ".." not in url.path.split("/")
            and _FILE_ROUTE.match(url.path.removeprefix(studio.path)) is not None
        )


def _read(response: httpx.Response) -> bytes:
    data, deadline = bytearray(), time.monotonic() + MAX_SECONDS
    announced = int(response.headers.get("content-length", 0))
    for chunk in response.iter_bytes():
        data += chunk
        if max(announced, len(data)) > MAX_BYTES:
            raise UnreadableImage(f"larger than the limit of {MAX_BYTES // 2**20} MB")
        if time.monotonic() > deadline:
            raise UnreadableImage(f"took more than {MAX_SECONDS} s to download")
    return bytes(data)
