"""Run a Label Studio of our own, as a child process on loopback."""

import json
import os
import secrets
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from types import TracebackType

import httpx

from rsel_backend.errors import RselError
from rsel_backend.files import write_bytes

USERNAME = "admin@example.com"
# Label Studio may call the backend on loopback, and no other private address.
BANNED_SUBNETS = (
    "0.0.0.0/8,10.0.0.0/8,100.64.0.0/10,169.254.0.0/16,172.16.0.0/12,192.168.0.0/16,::ffff:0:0/96,fc00::/7,fe80::/10"
)
NO_CALLS_HOME = {
    "COLLECT_ANALYTICS": "false",
    "LATEST_VERSION_CHECK": "false",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
}


def last_started(folder: Path) -> tuple[str, str] | None:
    """Return the URL and token of the Label Studio that last ran in `folder`."""
    login = _read_login(folder) if (folder / "address.txt").exists() else None
    return ((folder / "address.txt").read_text(), login["token"]) if login else None


def is_embedded(folder: Path, url: str, token: str) -> bool:
    """Whether these are of the Label Studio that last ran in `folder`."""
    with suppress(RselError):  # A damaged login is of no concern to another Label Studio's backend.
        return last_started(folder) == (url, token)
    return False


def document_root(folder: Path) -> Path:
    """Label Studio serves local files from under here alone."""
    return folder / "files"


def _read_login(folder: Path) -> dict[str, str] | None:
    """Return the saved login, or None if there is none. A damaged one counts as none while there is no database."""
    file = folder / "login.json"
    try:
        return {name: json.loads(file.read_bytes())[name] for name in ("password", "token")}
    except (FileNotFoundError, KeyError, TypeError, ValueError):
        if (folder / "label_studio.sqlite3").exists():
            raise RselError(
                f"{file} is missing or damaged, and holds the login to the Label Studio beside it. Restore it from a "
                'backup, or write it anew as {"password": "...", "token": "..."}, with the password that `rsel up` '
                "printed and the key in the table authtoken_token of label_studio.sqlite3."
            ) from None
        return None


def _new_login(folder: Path) -> dict[str, str]:
    login = {"password": secrets.token_hex(10), "token": secrets.token_hex(20)}
    write_bytes(folder / "login.json", json.dumps(login).encode(), private=True)
    return login


class EmbeddedStudio:
    """Starts on entering and stops on leaving. Its database, log and login stay in `folder`."""

    def __init__(self, folder: Path, port: int) -> None:
        if find_spec("label_studio") is None:
            raise RselError(
                'Label Studio is not installed. In the checkout of rsel-backend, run: pip install ".[studio]"'
            )
        self._folder, self._port = folder, port
        self.url = f"http://127.0.0.1:{port}"
        self.files = document_root(folder)
        self.log = folder / "label-studio.log"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.files.mkdir(exist_ok=True)
        saved = _read_login(folder) or _new_login(folder)
        self.password: str = saved["password"]
        self.token: str = saved["token"]

    def __enter__(self) -> "EmbeddedStudio":
        command = [sys.executable, "-m", "rsel_backend.studio.launcher", "start", "--no-browser"]
        write_bytes(self._folder / "address.txt", self.url.encode())
        with self.log.open("wb") as log:
            self._process = subprocess.Popen(
                [*command, "--internal-host", "127.0.0.1", "--port", str(self._port)],
                cwd=self._folder,
                env=self._environment(),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # Ctrl-C reaches us alone, so that the backend stops first
            )
        return self

    def __exit__(self, error_type: object, error: object, traceback: TracebackType | None) -> None:
        self._process.terminate()
        self._process.communicate()

    def check_alive(self) -> None:
        if self._process.poll() is not None:
            raise RselError(f"Label Studio stopped with exit code {self._process.returncode}. Its log is {self.log}")

    def is_ready(self) -> bool:
        self.check_alive()
        try:
            return httpx.get(f"{self.url}/health", timeout=5, trust_env=False).is_success
        except httpx.HTTPError:
            return False

    def _environment(self) -> dict[str, str]:
        settings = NO_CALLS_HOME | {
            "BASE_DATA_DIR": str(self._folder),
            "DJANGO_DB": "sqlite",
            "DEBUG": "false",
            "HOST": "",
            "PORT": str(self._port),
            "USERNAME": USERNAME,
            "PASSWORD": self.password,
            "USER_TOKEN": self.token,
            "ENABLE_LEGACY_API_TOKEN": "true",
            "DISABLE_SIGNUP_WITHOUT_LINK": "true",
            "LOCAL_FILES_SERVING_ENABLED": "true",
            "LOCAL_FILES_DOCUMENT_ROOT": str(self.files),
            "USE_DEFAULT_BANNED_SUBNETS": "false",
            "USER_ADDITIONAL_BANNED_SUBNETS": BANNED_SUBNETS,
        }
        # The user's own LABEL_STUDIO_ variables are meant for another instance.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("LABEL_STUDIO_")}
        return inherited | {f"LABEL_STUDIO_{name}": value for name, value in settings.items()}
