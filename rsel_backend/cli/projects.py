"""The short commands on connected projects: `rsel connect`, `disconnect`, `doctor`, `prune`, `sample` and `settle`."""

from contextlib import closing

import typer

from rsel_backend.cli.options import given_options
from rsel_backend.cli.project_flags import (
    ConnectFlags,
    DisconnectFlags,
    DoctorFlags,
    PruneFlags,
    SampleFlags,
    SettleFlags,
)
from rsel_backend.cli.text import confirm, note, printable, say
from rsel_backend.encoders.cache import FeatureCache
from rsel_backend.encoders.pretrained.patch_store import PatchStore
from rsel_backend.jobs.tuning_record import prune_tuning_folders
from rsel_backend.progress import tracked
from rsel_backend.prompting.encodings import clear_encodings
from rsel_backend.service.actions import connection, sampling, settling
from rsel_backend.service.actions.checkup import check_up
from rsel_backend.service.actions.context import ProjectContext, open_project
from rsel_backend.service.links import Links
from rsel_backend.service.settings import Options, Settings, load_settings
from rsel_backend.service.state.splits import Split
from rsel_backend.service.state.store import Store
from rsel_backend.studio.project import ProjectNotFound, read_project
from rsel_backend.studio.project_setup import is_ours
from rsel_backend.text import count


def connect(flags: ConnectFlags) -> None:
    project_id, dry_run = flags.project_id, flags.dry_run
    settings = load_settings(data_dir=flags.data_dir).or_embedded()
    options = given_options(flags, Options.model_fields)
    options |= {name: None for name, is_removed in (("budget", flags.no_budget), ("tab", flags.no_tab)) if is_removed}
    options |= {name: None for name in ("none_class", "kind") if options.get(name) == ""}
    with closing(settings.client()) as client:
        shown = read_project(client, project_id).model_version
        store = Store(settings.data_dir)
        changes = connection.connect(client, store, settings, project_id, flags.backend_url, options, dry_run=dry_run)
    rehearsed = "Nothing was changed. Without --dry-run, this would have:"
    _list(rehearsed if dry_run else f"Project {project_id} is connected.", changes)
    if not is_ours(shown):
        replaced = f"those of {printable(shown)!r}, the current model" if shown else "any other model's"
        say(
            "With the first batch, the backend sets model_version to its own pre-labels,\n"
            f"which annotators then see in place of {replaced}. No annotation or other prediction is touched."
        )
        if not dry_run:
            say("Start labelling once `rsel status` shows round 1: until then, tasks come in no useful order.")
    if not dry_run and (address := store.address()):
        say(f"The dashboard is at {Links(settings.data_dir).link(address.dashboard(project_id))}")
    say(f"`rsel disconnect {project_id}` puts the settings back.")


def disconnect(flags: DisconnectFlags) -> None:
    settings = load_settings(data_dir=flags.data_dir).or_embedded()
    with closing(settings.client()) as client:
        store = Store(settings.data_dir)
        changes = connection.disconnect(client, store, flags.project_id, remove_predictions=flags.remove_predictions)
    _list(f"Project {flags.project_id} is disconnected.", changes)


def doctor(flags: DoctorFlags) -> None:
    settings, failed = load_settings(data_dir=flags.data_dir, encoder=flags.encoder).or_embedded(), False
    for finding in check_up(settings, flags.project_ids or [], flags.backend_url):
        say(f"{finding.state:<9}{finding.subject:<11} {printable(finding.text)}")
        failed |= finding.state == "FAILED"
    raise typer.Exit(int(failed))


def prune(flags: PruneFlags) -> None:
    def ask(n_unused: int) -> None:
        if n_unused:
            confirm(f"Drop the features of {n_unused:,} of {count(before.n_files, 'file')}?", flags.yes)

    settings = load_settings(data_dir=flags.data_dir).or_embedded()
    in_use = _cache_addresses(settings)
    with closing(FeatureCache(settings.data_dir)) as cache:
        before = cache.usage()
        cache.prune([address for own in in_use.values() for address in own], ask)
        PatchStore(settings.data_dir, 0).clear()
        clear_encodings(settings.data_dir)
        prune_tuning_folders(settings.data_dir, in_use.keys())
        after = cache.usage()
    n_dropped = max(0, before.n_files - after.n_files)
    say(
        f"Dropped the features of {count(n_dropped, 'file')}, and kept {after.n_files:,}. "
        f"The cache went from {before.n_bytes / 10**6:,.1f} to {after.n_bytes / 10**6:,.1f} MB."
    )


def _cache_addresses(settings: Settings) -> dict[str, list[str]]:
    """Return the cache addresses of each connected project's tasks, by the project's key."""
    addresses: dict[str, list[str]] = {}
    if project_ids := Store(settings.data_dir).connected():
        with closing(settings.client()) as client:
            for project_id in tracked("Reading the connected projects", project_ids):
                try:
                    context = ProjectContext(settings, client, project_id)
                except ProjectNotFound:
                    continue
                key, units = context.project.key, context.kind.learner_type.units
                addresses[key] = [units.address(key, task.image) for task in context.written_tasks.values()]
    return addresses


def sample(flags: SampleFlags) -> None:
    with open_project(flags.project_id, flags.data_dir) as context:
        drawn = sampling.draw_sample(context, flags.size)
        if drawn.accepted:
            labels = count(len(drawn.accepted), "accepted label")
            confirm(f"Take back {labels}, so that people label those tasks?", flags.yes)
        sampling.queue_sample(context, drawn)
        say(f"The sample has {count(len(drawn.tasks), 'task')}, and {drawn.n_to_label:,} are now first in the queue.")


def settle(flags: SettleFlags) -> None:
    split = Split.of(flags.split, flags.seed or 0, flags.group_by or (), flags.any_labels)
    with open_project(flags.project_id, flags.data_dir) as context:
        if flags.stop:
            return say(settling.stop_settling(context))
        say(f"{settling.settle_test_labels(context, split, note)} `rsel status` shows how many are settled.")


def _list(headline: str, changes: list[str]) -> None:
    say("\n  - ".join([headline, *map(printable, changes or ["Nothing needed changing."])]))
