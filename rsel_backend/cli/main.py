"""The entry point, and the list of commands."""

import atexit
import gc
import logging
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer
from rich.logging import RichHandler

from rsel_backend.cli import (
    accept,
    audit,
    check,
    doctor,
    export,
    finish,
    importing,
    link,
    offline,
    predict,
    projects,
    prune,
    reduce,
    sample,
    serve,
    simulate,
    status,
    summarize,
    train,
    up,
)
from rsel_backend.errors import RselError, explain
from rsel_backend.hints import completed
from rsel_backend.progress import console

app = typer.Typer(
    help="Pick the images most worth labelling, and pre-label the rest.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # those print local variables, tokens among them
    rich_markup_mode=None,
)
for command in (
    up.up,
    serve.serve,
    projects.connect,
    projects.disconnect,
    status.status,
    link.link,
    doctor.doctor,
    prune.prune,
    finish.finish,
    audit.audit,
    accept.accept,
    sample.sample,
    export.export,
    train.train,
    predict.predict,
    check.check,
    offline.embed,
    offline.select,
    offline.prelabel,
    simulate.simulate,
    reduce.reduce,
    summarize.summarize,
):
    app.command()(command)
app.command("import")(importing.import_labels)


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
    if console.is_terminal:  # this one keeps clear of the progress bars
        handler = RichHandler(console=console, show_path=False, log_time_format="%H:%M:%S")
    handler.addFilter(_complete_hints)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], format="%(message)s")
    logging.getLogger("rsel_backend").setLevel(logging.INFO)


def _complete_hints(record: logging.LogRecord) -> bool:
    record.msg, record.args = completed(record.getMessage()), None
    return True
