"""The entry point, and the list of commands."""

import atexit
import gc
import logging
import signal
import sys
from importlib.metadata import version
from pkgutil import resolve_name
from typing import Annotated

import typer
from rich.logging import RichHandler

from rsel_backend.cli import folder_flags, project_flags
from rsel_backend.errors import RselError, explain
from rsel_backend.hints import completed
from rsel_backend.progress import console

# Each command's flags, and the function that runs it, in the order that --help lists them.
COMMANDS: dict[type, str] = {
    project_flags.UpFlags: "up:up",
    project_flags.ServeFlags: "serve:serve",
    project_flags.ConnectFlags: "projects:connect",
    project_flags.DisconnectFlags: "projects:disconnect",
    project_flags.StatusFlags: "status:status",
    project_flags.LinkFlags: "status:link",
    project_flags.TeamFlags: "team:team",
    project_flags.SlicesFlags: "slices:slices",
    project_flags.DoctorFlags: "projects:doctor",
    project_flags.PruneFlags: "projects:prune",
    project_flags.FinishFlags: "finish:finish",
    project_flags.AuditFlags: "audit:audit",
    project_flags.AcceptFlags: "accept:accept",
    project_flags.SampleFlags: "projects:sample",
    project_flags.SettleFlags: "projects:settle",
    project_flags.ExportFlags: "export:export",
    project_flags.ReleasesFlags: "releases:releases",
    project_flags.DiffFlags: "releases:diff",
    folder_flags.TrainFlags: "train:train",
    folder_flags.PredictFlags: "predict:predict",
    folder_flags.CheckFlags: "check:check",
    folder_flags.EmbedFlags: "offline:embed",
    folder_flags.SelectFlags: "offline:select",
    folder_flags.PrelabelFlags: "offline:prelabel",
    folder_flags.OutlineFlags: "outline:outline",
    folder_flags.SimulateFlags: "simulate:simulate",
    folder_flags.ReduceFlags: "reduce:reduce",
    folder_flags.SummarizeFlags: "summarize:summarize",
    project_flags.ImportFlags: "importing:import_labels",
}


def _run(flags: object, **_: object) -> None:
    """Import the command's module only now that its flags are parsed, so that `--help` loads nothing heavy."""
    resolve_name(f"rsel_backend.cli.{COMMANDS[type(flags)]}")(flags)


app = typer.Typer(
    help="Pick the images most worth labelling, and pre-label the rest.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They would print local variables, including tokens.
    rich_markup_mode=None,
    result_callback=_run,
)
for flags_type in COMMANDS:
    app.command(flags_type.__name__.removesuffix("Flags").lower())(flags_type)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(version("rsel-backend"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    _start_logging()
    # By default this signal ends the process on the spot, and leaves partial files behind.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # Python would otherwise spend a second or two at exit on looking for garbage among the libraries' objects.
    atexit.register(gc.freeze)
    try:
        app()
    except (RselError, OSError) as error:
        console.print(f"Error: {completed(explain(error))}", soft_wrap=True)
        sys.exit(1)


def _start_logging() -> None:
    handler: logging.Handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    if console.is_terminal:  # This handler does not write over the progress bars.
        handler = RichHandler(console=console, show_path=False, log_time_format="%H:%M:%S")
    handler.addFilter(_complete_hints)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], format="%(message)s")
    logging.getLogger("rsel_backend").setLevel(logging.INFO)


def _complete_hints(record: logging.LogRecord) -> bool:
    record.msg, record.args = completed(record.getMessage()), None
    return True
