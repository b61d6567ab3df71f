"""The errors that a user can fix. The command line prints these as they are, with no traceback."""


class RselError(Exception):
    """The message says what failed and what to change."""


class InputError(RselError, ValueError):
    """An argument, file or setting that cannot be used."""


class UnreadableImage(RselError):
    """One image cannot be fetched or decoded. The others go on."""


def explain(error: Exception) -> str:
    """Return the message, without the number that Python puts before a system's error."""
    return str(error).removeprefix(f"[Errno {getattr(error, 'errno', '')}] ")


def first_line(error: Exception) -> str:
    """The start of a library's message, to go within a sentence of ours."""
    return str(error).partition("\n")[0].rstrip(".")
