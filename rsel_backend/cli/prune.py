"""`rsel prune`."""

from typing import TYPE_CHECKING

from rsel_backend.cli.options import DataDir, Yes
from rsel_backend.cli.text import say
from rsel_backend.cli.visiting import confirm
from rsel_backend.text import count

if TYPE_CHECKING:
    from rsel_backend.encoders.cache import Usage


def prune(yes: Yes = False, data_dir: DataDir = None) -> None:
    """Drop the cached features of files that no connected project shows.

    Those of folders that commands have read go too. Whatever is needed again is embedded again.
    """
    from rsel_backend.service.actions import pruning
    from rsel_backend.service.settings import load_settings

    def ask(n_unused: int, usage: "Usage") -> None:
        if n_unused:
            confirm(f"Drop the features of {n_unused:,} of {count(usage.n_files, 'file')}?", yes)

    before, after = pruning.prune(load_settings(data_dir=data_dir).or_embedded(), ask)
    n_dropped = max(0, before.n_files - after.n_files)
    say(
        f"Dropped the features of {count(n_dropped, 'file')}, and kept {after.n_files:,}. "
        f"The cache went from {before.n_bytes / 10**6:,.1f} to {after.n_bytes / 10**6:,.1f} MB."
    )
