"""What all projects' loops share."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from rsel_backend.core.certify.driver import Generators, unseeded
from rsel_backend.encoders.embedding import Embedder
from rsel_backend.jobs.encoding import Encoders
from rsel_backend.prompting.prompter import Prompter
from rsel_backend.service.settings import Settings
from rsel_backend.service.state.store import Store
from rsel_backend.studio.client import StudioClient
from rsel_backend.studio.images import ImageFetcher


@dataclass(frozen=True)
class Resources:
    settings: Settings
    store: Store
    client: StudioClient
    embedder: Embedder
    fetcher: ImageFetcher
    clock: Callable[[], float] = time.monotonic
    encoders: Encoders | None = None  # Without these, only the first encoder is used.
    generators: Generators = unseeded  # The source of randomness for a plan's draws.
    prompter: Prompter | None = None  # Without it, a click in the editor gives no mask.
