"""Settings for the whole backend, from the environment, and options for one project, from Label Studio."""

import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError

from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.errors import InputError
from rsel_backend.files import write_bytes
from rsel_backend.service.listener import is_loopback
from rsel_backend.studio.client import StudioClient
from rsel_backend.studio.embedded import document_root, is_embedded, last_started
from rsel_backend.studio.hosts import HostPolicy
from rsel_backend.studio.images import ImageFetcher
from rsel_backend.studio.project import parse_params

MAX_BATCH_SIZE = 1_000
LEAST_SECRET = 12


class _Defaults(BaseModel):
    """The options that an RSEL_ variable sets for all projects, and that each project can override."""

    batch_size: int = Field(20, ge=1, le=MAX_BATCH_SIZE)
    selector: Literal["joint", "paper", "ipm"] = "joint"
    transfer: Literal["refined", "representative"] = "refined"
    budget: int | None = Field(None, ge=0)
    quiet_seconds: float = Field(30, gt=0)
    seed: int = Field(0, ge=0)
    merge_copies: bool = True
    iou: float = Field(0.5, ge=0.1, le=0.95)
    sync_minutes: float = Field(5, ge=0, allow_inf_nan=False)


class Options(_Defaults):
    model_config = ConfigDict(extra="forbid", frozen=True)

    control: str | None = None  # One control's name, or several with commas between them.
    kind: str | None = None
    none_class: str | None = None
    tab: int | str | None = None


class Settings(MediaSettings, _Defaults):
    studio_url: str = Field("http://localhost:8080", validation_alias="LABEL_STUDIO_URL")
    studio_token: SecretStr = Field(SecretStr(""), validation_alias="LABEL_STUDIO_API_KEY")
    studio_public_url: str | None = None
    image_hosts: str | None = None
    release_megabytes: int = Field(5_000, ge=0)  # the most that one project's copies of released images may take
    secret: SecretStr | None = None

    def read_secret(self) -> str:
        """Return `RSEL_SECRET`, or else a secret that is generated on first use and kept in the data folder."""
        file = self.data_dir / "secret.txt"
        secret = self.secret.get_secret_value().strip() if self.secret else generated_secret(file)
        if len(secret) < LEAST_SECRET or not (secret.isascii() and secret.isprintable()):
            source = "RSEL_SECRET" if self.secret else file
            raise InputError(f"{source} must hold at least {LEAST_SECRET} ASCII characters")
        return secret

    @property
    def studio_dir(self) -> Path:
        """The data folder of the Label Studio that `rsel up` runs."""
        return self.data_dir / "studio"

    def is_local(self, host: str) -> bool:
        """Whether /setup and /webhook need no secret on `host`. A backend that was added by hand sends none."""
        return is_loopback(host) and not self.secret

    def or_embedded(self) -> "Settings":
        """Point the settings at the Label Studio that `rsel up` runs, if there is one and no token was given."""
        found = None if self.studio_token.get_secret_value() else last_started(self.studio_dir)
        return self.model_copy(update={"studio_url": found[0], "studio_token": SecretStr(found[1])}) if found else self

    def client(self) -> StudioClient:
        return StudioClient(self.studio_url, self.studio_token.get_secret_value())

    def fetcher(self, client: StudioClient, *, from_disk: bool = True) -> ImageFetcher:
        is_own = from_disk and is_embedded(self.studio_dir, self.studio_url, self.studio_token.get_secret_value())
        root = document_root(self.studio_dir) if is_own else None
        return ImageFetcher(client, self.studio_public_url, HostPolicy(self.image_hosts), root)

    def options(self, extra_params: object) -> Options:
        """Read a project's options from the extra params of its backend in Label Studio."""
        defaults = self.model_dump(include=set(_Defaults.model_fields))
        try:
            return Options.model_validate(defaults | parse_params(extra_params))
        except ValidationError as error:
            names = ", ".join(Options.model_fields)
            raise InputError(f"bad option: {_explain(error, '')}. The options are {names}.") from None


def generated_secret(file: Path) -> str:
    """Read a secret from a private file, which is filled at random on first use."""

    def read() -> str:
        with suppress(FileNotFoundError):
            return file.read_text().strip()
        return ""

    if secret := read():  # Every request reads the secret, so this path takes no lock.
        return secret
    with FileLock(file.with_suffix(".lock")):  # `rsel serve` and `rsel connect` may start together
        if not (secret := read()):
            secret = secrets.token_urlsafe(24)
            write_bytes(file, f"{secret}\n".encode(), private=True)
    return secret


def load_settings(**flags: Any) -> Settings:
    """Read the environment. Flags that are not None take precedence."""
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        raise InputError(f"bad setting: {_explain(error, 'RSEL_')}") from None


def _explain(error: ValidationError, prefix: str) -> str:
    def name(field: object) -> str:
        return f"{prefix}{field}".upper() if prefix else str(field)

    return "; ".join(f"{name(fault['loc'][0])}={fault['input']!r} ({fault['msg']})" for fault in error.errors())
