"""The flags and help texts of the commands that work with Label Studio."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from rsel_backend.cli.options import (
    BatchSize,
    Budget,
    ControlName,
    DataDir,
    EachClass,
    EncoderName,
    GoalAccuracy,
    ImportAs,
    MergeCopies,
    OptionalKind,
    ProjectId,
    RayAddress,
    SelectorFlag,
    Yes,
)
from rsel_backend.service.listener import DEFAULT_BACKEND_URL

Reviewers = Annotated[
    list[str] | None,
    typer.Option(
        metavar="ADDRESS",
        help="A Label Studio user whose one blind answer settles a task. Repeat it for several. They replace the "
        "project's reviewers.",
    ),
]
NoReviewer = Annotated[bool, typer.Option("--no-reviewer", help="Remove the project's reviewers.")]


class Format(StrEnum):
    csv = "csv"
    jsonl = "jsonl"
    folders = "folders"
    huggingface = "huggingface"
    coco = "coco"
    coco_polygons = "coco-polygons"
    yolo = "yolo"
    png = "png"


class UpFlags(NamedTuple):
    """Start Label Studio and the backend on a folder of images.

    Ctrl-C stops both, and running it again resumes.
    """

    folder: Annotated[Path | None, typer.Argument(help="Images, at any depth. Leave it out for a demo.")] = None
    labels: Annotated[
        str | None, typer.Option(help="The classes or tags, as in cat,dog,bird. A later run can add more.")
    ] = None
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Label Studio's port. [default: 8080, or a free one]")
    ] = None
    backend_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The backend's port. [default: 9090, or a free one]")
    ] = None
    batch_size: BatchSize = None
    selector: SelectorFlag = None
    budget: Budget = None
    merge_copies: MergeCopies = None
    data_dir: DataDir = None
    encoder: EncoderName = None
    kind: OptionalKind = None
    tool: Annotated[
        str | None,
        typer.Option(metavar="polygon|brush|bitmask", help="What a new project draws masks with. [default: polygon]"),
    ] = None
    source: Annotated[
        Path | None, typer.Option("--import", exists=True, help="Labels that you have, as for `rsel import`.")
    ] = None
    trust: ImportAs = None
    accuracy: GoalAccuracy = None
    embeddings: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="Your own embeddings, as .npz or .csv, to join ours."),
    ] = None
    model: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Your own image model, as .onnx, to join ours.")
    ] = None
    yes: Yes = False


class ServeFlags(NamedTuple):
    """Run the backend for an existing Label Studio.

    Set LABEL_STUDIO_URL and LABEL_STUDIO_API_KEY first, and then connect each project with `rsel connect`.
    """

    host: Annotated[str, typer.Option(envvar="RSEL_HOST", help="The address to listen on.")] = "127.0.0.1"
    port: Annotated[int, typer.Option(envvar="RSEL_PORT", min=0, max=65535, help="The port to listen on.")] = 9090
    data_dir: DataDir = None
    encoder: EncoderName = None
    ray: RayAddress = None


class ConnectFlags(NamedTuple):
    """Connect a project to the backend, and say what changed.

    Run it again to change the project's options.
    """

    project_id: ProjectId
    backend_url: Annotated[str, typer.Option(help="The address of `rsel serve`, as Label Studio sees it.")] = (
        DEFAULT_BACKEND_URL
    )
    batch_size: BatchSize = None
    selector: SelectorFlag = None
    budget: Budget = None
    no_budget: Annotated[bool, typer.Option("--no-budget", help="Remove the project's budget.")] = False
    control: ControlName = None
    none_class: Annotated[
        str | None, typer.Option(help="The choice that means no class fits, if not None of these. '' removes it.")
    ] = None
    tab: Annotated[str | None, typer.Option(help="Limit the campaign to this Data Manager tab, by title or id.")] = None
    no_tab: Annotated[bool, typer.Option("--no-tab", help="Go back to all the tasks.")] = False
    merge_copies: MergeCopies = None
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would change, and change nothing.")] = False
    data_dir: DataDir = None
    kind: Annotated[
        str | None,
        typer.Option(help="classes, tags, boxes or masks, where the config allows several. '' leaves it to us."),
    ] = None
    iou: Annotated[
        float | None,
        typer.Option(help="How far a box or mask must overlap its match to be right. [default: RSEL_IOU, or 0.5]"),
    ] = None


class DisconnectFlags(NamedTuple):
    """Remove the backend from a project, and restore its settings.

    Annotations, and other models' predictions, stay.
    """

    project_id: ProjectId
    remove_predictions: Annotated[
        bool, typer.Option("--remove-predictions", help="Delete our pre-labels too. Nobody should be labelling.")
    ] = False
    data_dir: DataDir = None


class StatusFlags(NamedTuple):
    """Show each project's progress."""

    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every unreadable image.")] = False
    data_dir: DataDir = None


class LinkFlags(NamedTuple):
    """Print a link that logs in to the dashboard.

    Sheets are saved in the name of the link's holder.
    """

    email: Annotated[
        str | None, typer.Argument(help="A Label Studio user's email address. Leave it out for your own link.")
    ] = None
    url: Annotated[
        str | None, typer.Option(help="The backend's address as browsers see it, such as that of a proxy.")
    ] = None
    revoke_all: Annotated[
        bool, typer.Option("--revoke-all", help="First end every earlier link, and log everyone out.")
    ] = False
    data_dir: DataDir = None


class TeamFlags(NamedTuple):
    """Show each annotator's answers, pace and accuracy, or set somebody's votes aside.

    Setting votes aside changes no annotation, and --restore takes it back.
    """

    project_id: ProjectId
    set_aside: Annotated[
        list[str] | None, typer.Option(metavar="ADDRESS", help="Ignore this person's votes. It can be given again.")
    ] = None
    restore: Annotated[list[str] | None, typer.Option(metavar="ADDRESS", help="Count this person's votes again.")] = (
        None
    )
    data_dir: DataDir = None


class DoctorFlags(NamedTuple):
    """Check the set-up, and name the fix for each fault."""

    project_ids: Annotated[
        list[int] | None, typer.Argument(metavar="[PROJECT_ID]...", min=1, help="[default: those connected]")
    ] = None
    backend_url: Annotated[
        str | None, typer.Option(help="The address of `rsel serve`, as Label Studio sees it. [default: the project's]")
    ] = None
    data_dir: DataDir = None
    encoder: EncoderName = None


class PruneFlags(NamedTuple):
    """Drop the cached features of files that no connected project shows.

    Those of folders that commands have read go too. Whatever is needed again is embedded again.
    """

    yes: Yes = False
    data_dir: DataDir = None


class FinishFlags(NamedTuple):
    """Have the queue follow a plan until the whole set is proven."""

    project_id: ProjectId
    accuracy: Annotated[
        float,
        typer.Option(
            help="The least share of all the labels that are right. For tags, boxes and masks, their mean F1."
        ),
    ] = 0.95
    level: Annotated[float, typer.Option("--confidence", help="The least probability that this holds.")] = 0.95
    each_class: EachClass = False
    whole_labels: Annotated[
        bool | None,
        typer.Option(help="Count a label of tags, boxes or masks only if all of it is right, and not by its F1."),
    ] = None
    each: Annotated[
        str | None, typer.Option(metavar="FIELD", help="Ask for the promise in each slice by this field. '' ends that.")
    ] = None
    critical: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CLASS", help="Prove that few images of this class are missed. Can be repeated. '' ends that."
        ),
    ] = None
    recall: Annotated[
        float | None,
        typer.Option(help="The least share of a critical class's images that are labelled so. [default: 0.95]"),
    ] = None
    write: Annotated[bool, typer.Option(help="At the end, write the accepted labels to Label Studio.")] = True
    stop: Annotated[bool, typer.Option("--stop", help="Stop the plan and the standing mode. Labels stay.")] = False
    every: Annotated[
        int | None, typer.Option(min=0, help="Finish again whenever this many tasks have arrived. 0 turns that off.")
    ] = None
    daily: Annotated[bool | None, typer.Option(help="Finish again once a day, if any task has arrived.")] = None
    webhook: Annotated[
        str | None, typer.Option(help="An address to which each release is announced by POST. '' turns that off.")
    ] = None
    data_dir: DataDir = None
    reviewer: Reviewers = None
    no_reviewer: NoReviewer = False


class AuditFlags(NamedTuple):
    """Freeze the pre-labels, and queue a random sample to label blind."""

    project_id: ProjectId
    size: Annotated[int, typer.Option(min=1, max=10_000, help="How many tasks to audit.")] = 300
    exclude: Annotated[
        list[str] | None, typer.Option(help="Classes to leave out, as in cat,dog: they will not be accepted.")
    ] = None
    cancel: Annotated[bool, typer.Option("--cancel", help="Drop an audit. It can then never be accepted.")] = False
    number: Annotated[
        int | None, typer.Option("--audit", min=1, help="Which to cancel. [default: the one in the queue]")
    ] = None
    data_dir: DataDir = None
    precision: Annotated[
        float | None,
        typer.Option(help="Stop as soon as this share is proven of all the pre-labels, or plainly none can be."),
    ] = None
    level: Annotated[
        float, typer.Option("--confidence", help="With --precision: the least probability that it holds.")
    ] = 0.95
    each_class: EachClass = False
    reviewer: Reviewers = None
    no_reviewer: NoReviewer = False


class AcceptFlags(NamedTuple):
    """Accept the pre-labels that an audit certifies."""

    project_id: ProjectId
    precision: Annotated[
        float | None,
        typer.Option(help="The least share of accepted labels that are right. [default: the audit's, or 0.95]"),
    ] = None
    level: Annotated[
        float | None,
        typer.Option("--confidence", help="The least probability that this holds. [default: the audit's, or 0.95]"),
    ] = None
    number: Annotated[
        int | None, typer.Option("--audit", min=1, help="Which audit. [default: the newest that certifies anything]")
    ] = None
    yes: Yes = False
    write: Annotated[bool, typer.Option(help="Write the labels to Label Studio. Export has them either way.")] = True
    undo: Annotated[bool, typer.Option("--undo", help="Take back all accepted labels that nobody has edited.")] = False
    data_dir: DataDir = None


class SampleFlags(NamedTuple):
    """Queue a random sample, for splits and models to be tested on."""

    project_id: ProjectId
    size: Annotated[int, typer.Option(min=1, help="Its size in all, with any earlier sample.")] = 200
    yes: Yes = False
    data_dir: DataDir = None


SplitSeed = Annotated[int | None, typer.Option(min=0, help="The same seed gives the same split. [default: 0]")]
GroupBy = Annotated[
    list[str] | None,
    typer.Option(metavar="FIELD", help="Tasks that share this field, or a folder, stay in one split. Can be repeated."),
]
AnyLabels = Annotated[bool, typer.Option("--any-labels", help="Let val and test hold a model's labels too.")]


class SettleFlags(NamedTuple):
    """Ask about people's labels in val and test until each is settled. Export with the same flags afterwards."""

    project_id: ProjectId
    split: Annotated[str, typer.Option(metavar="SHARES", help="The shares of train, val and test.")] = "80,10,10"
    seed: SplitSeed = None
    group_by: GroupBy = None
    any_labels: AnyLabels = False
    stop: Annotated[bool, typer.Option("--stop", help="Stop asking. The answers and the split stay.")] = False
    data_dir: DataDir = None


class ExportFlags(NamedTuple):
    """Write the data set: people's labels and accepted ones, with the certificate."""

    project_id: ProjectId
    output: Annotated[Path, typer.Option("--output", "-o", help="A .csv, .jsonl or COCO .json file, or a new folder.")]
    form: Annotated[Format | None, typer.Option("--format", help="[default: by the name of --output]")] = None
    prelabels: Annotated[bool, typer.Option("--prelabels", help="Include pre-labels that are not accepted.")] = False
    rename: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD=NEW", help="Carry labels over to a class's new name. Can be repeated."),
    ] = None
    force: Annotated[
        bool,
        typer.Option("--force", help="Write over a file that is no earlier export, or among the project's images."),
    ] = False
    control: ControlName = None
    data_dir: DataDir = None
    split: Annotated[str | None, typer.Option(metavar="80,10,10", help="The shares of train, val and test.")] = None
    seed: SplitSeed = None
    group_by: GroupBy = None
    any_labels: AnyLabels = False
    release: Annotated[
        int | None,
        typer.Option(metavar="N", help="Export this release, and not today's labels. Label Studio can be off."),
    ] = None
    skip_missing: Annotated[
        bool, typer.Option("--skip-missing", help="Export a release even if some of its images are lost.")
    ] = False
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=VALUE", help="Export only this slice, as in line=A or day>=7. Can be repeated."),
    ] = None
    fields: Annotated[
        str | None, typer.Option(help="The metadata to export, as in line,day. '' exports none. [default: all of it]")
    ] = None


class SlicesFlags(NamedTuple):
    """Show how right the model's labels are in each slice of a project, or have one slice labelled first.

    A slice is the tasks that share the value of a field, which comes from their data, their folder or a metadata.csv.
    """

    project_id: ProjectId
    by: Annotated[list[str] | None, typer.Option(metavar="FIELD", help="[default: every field]")] = None
    first: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=VALUE", help="Pick these tasks before any other. Can be repeated."),
    ] = None
    no_first: Annotated[bool, typer.Option("--no-first", help="Pick from all the tasks again.")] = False
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False
    data_dir: DataDir = None


class ReleasesFlags(NamedTuple):
    """List a project's releases. Each time that the set is finished makes one, which never changes."""

    project_id: ProjectId
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False
    split: Annotated[
        str | None, typer.Option(metavar="SHARES", help="Set the split of later releases. It starts as 80,10,10.")
    ] = None
    seed: SplitSeed = None
    group_by: GroupBy = None
    any_labels: AnyLabels = False
    data_dir: DataDir = None


class DiffFlags(NamedTuple):
    """List the images that were added, removed, relabelled, moved between splits or renamed between two releases."""

    project_id: ProjectId
    first: Annotated[int | None, typer.Argument(metavar="A", help="A release. [default: the last but one]")] = None
    second: Annotated[int | None, typer.Argument(metavar="B", help="Another. [default: the last]")] = None
    as_json: Annotated[bool, typer.Option("--json", help="Print every change, as JSON.")] = False
    data_dir: DataDir = None


class ImportFlags(NamedTuple):
    """Bring in labels that you already have. No annotation is overwritten."""

    project_id: ProjectId
    source: Annotated[
        Path | None,
        typer.Argument(
            exists=True, help="Class folders, a CSV, another tool's boxes or masks, or Label Studio's JSON."
        ),
    ] = None
    trust: ImportAs = None
    accuracy: GoalAccuracy = None
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would happen, and change nothing.")] = False
    undo: Annotated[bool, typer.Option("--undo", help="Take back every import. People's edits stay.")] = False
    yes: Yes = False
    data_dir: DataDir = None
