"""Better views of a folder, for `rsel select` and `rsel prelabel`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from rsel_backend.cli.text import note, split_names, warn_of_spellings
from rsel_backend.errors import InputError
from rsel_backend.jobs.folder import folder_jobs
from rsel_backend.jobs.prompts import words_for
from rsel_backend.jobs.worker import WorkerProcess
from rsel_backend.kinds.offline import Offline, Picker, Pupil
from rsel_backend.service.settings import load_settings

# Someone is waiting for the command, so it yields less than a backend's workshop does.
NICENESS = 5
MAX_CLASSES = 5_000


class FolderViews:
    """The flags are checked at once, before any slow work."""

    def __init__(
        self,
        location: Path,
        classes: str | None,
        described: Sequence[str],
        labels: Mapping[int, str],
        encoder: str | None,
        tune: bool | None,
        kind: Offline,
        listed: Sequence[str] = (),
    ) -> None:
        """`listed` are classes that count as if they had labels."""
        self._location, self._settings = location, load_settings(encoder=encoder, tune=tune)
        used = [*listed, *(name for label in dict.fromkeys(labels.values()) for name in kind.classes_in(label))]
        self._kind, self._words, self._listed = kind, class_words(classes, described, used), bool(classes)
        if kind.drawn and location.is_file():
            raise InputError(f"--kind {kind.name} needs the images, and {location} holds only features")
        if kind.drawn and (described or tune is not None):
            raise InputError(f"--describe and --tune do nothing for {kind.name}: leave them out")
        if (classes or described or tune) and not kind.drawn:
            if location.is_file():
                raise InputError(
                    f"--classes, --describe and --tune need the images, and {location} holds only features"
                )
            if not self._settings.view_images:
                raise InputError("--classes, --describe and --tune do nothing with RSEL_VIEW_IMAGES=0: unset it")

    @property
    def classes(self) -> list[str]:
        return list(self._words)

    def check_names(self) -> None:
        """That they can pre-label alone."""
        if self._settings.text_model.lower() == "none":
            raise InputError("class names cannot be read with RSEL_TEXT_MODEL=none: unset it, or give --labels")
        empty = [name for name, words in self._words.items() if not words]
        remedy = "Use --describe CLASS=TEXT once for each class, or give --labels"
        if len(self._words) < (least := self._kind.least_classes):
            raise InputError(f"--classes gives only {list(self._words)}: put commas between two or more, as in cat,dog")
        if len(self._words) - len(empty) < least:
            raise InputError(
                f"it takes {'two ' * (least > 1)}classes whose names say what is seen, as in cat,dog. {remedy}"
            )
        if empty:
            note(f"Warning: no image gets a class whose name says nothing, such as {empty[0]!r}. {remedy}.")
        note("With no labels, nothing checks that the names suit these images, and the confidence may be far too high.")

    def over(
        self,
        campaign: Pupil,
        paths: Sequence[str],
        suggested: Mapping[int, str] = {},
        n_picks: int | None = None,
        *,
        aside: bool = False,
    ) -> Picker:
        """`paths` are the campaign's rows. Whatever fails is reported, and the rest goes on without it.

        `suggested` and `n_picks` are as in `Subject`. What is learnt `aside` does not replace what the folder has.
        """
        settings, kind = self._settings, self._kind
        if not (settings.view_images or kind.drawn) or self._location.is_file():
            return campaign
        with folder_jobs(settings, WorkerProcess(NICENESS), [self._location / path for path in paths]) as folder:
            contents = folder.contents
            doubts = campaign.prelabel().confidence if len(contents) > settings.view_images else None
            subject = folder.subject(
                scope=str(self._location.resolve()) + " aside" * aside,
                confidence={} if doubts is None else {content: doubts[row] for row, content in contents.items()},
                labels=folder.by_content(campaign.labels),
                words=self._words,
                listed=self._listed,
                teaching=kind.teaching(self.classes),
                standard={name: getattr(settings, name) for name in kind.drawn.standard} if kind.drawn else {},
                suggested=folder.by_content(suggested),
                n_picks=n_picks,
            )
            studied, warnings = folder.run(kind.study, subject)
        for warning in warnings:
            note(f"Warning: {warning}")
        if studied and not aside:
            note(f"In use on {studied.n_images:,} of {len(subject.files):,} images: {', '.join(studied.used)}")
        return kind.seen(campaign, studied, contents) if studied else campaign


def class_words(classes: str | None, described: Sequence[str], used: Sequence[str]) -> dict[str, str | None]:
    """For the classes of --classes and those that have labels."""
    descriptions = dict.fromkeys([*split_names(classes or ""), *used], "")
    if classes and len(descriptions) > MAX_CLASSES:
        raise InputError(f"there are {len(descriptions):,} classes, and the limit for --classes is {MAX_CLASSES:,}")
    spelt = {name.casefold(): name for name in used}
    for name in descriptions.keys() - set(used):
        if name.casefold() in spelt:
            raise InputError(
                f"--classes has {name!r}, and the labels have {spelt[name.casefold()]!r}: spell them alike"
            )
    warn_of_spellings("--classes", dict.fromkeys(split_names(classes or "")))
    for each in described:
        if not (names := [name for name in descriptions if each.startswith(f"{name}=")]):
            raise InputError(f"--describe {each!r} names no class: give CLASS=TEXT, spelt as in --classes")
        name = max(names, key=len)
        descriptions[name] = each.removeprefix(f"{name}=")
    return {
        name: words_for(name, text) if len(descriptions) <= MAX_CLASSES else None for name, text in descriptions.items()
    }
