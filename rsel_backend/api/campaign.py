"""`Campaign`, the public labelling loop."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from rsel_backend.api.drift import campaign_drift
from rsel_backend.api.images import Images
from rsel_backend.api.plan import Plan
from rsel_backend.api.state import FORMAT_VERSION, CampaignState, check_annotator, upgrade
from rsel_backend.core.campaign import ArrayCampaign
from rsel_backend.core.certify.agreement import Agreement
from rsel_backend.core.certify.audit import AuditSample, Certificate, PromiseCheck
from rsel_backend.core.certify.plan import Goal, Scope
from rsel_backend.core.certify.proof import Promise
from rsel_backend.core.checks import as_count, as_features, as_labels, as_rows, check_choice, check_size, known_classes
from rsel_backend.core.classifier import LabelTransfer
from rsel_backend.core.drift.changes import FALSE_ALARM_RATE
from rsel_backend.core.estimator import Estimator, Prelabels, mapped
from rsel_backend.core.hyperparameters import DEFAULTS, Hyperparameters
from rsel_backend.core.rows import Rows
from rsel_backend.core.select.selectors import Selector, SelectorName
from rsel_backend.core.snapshot import File, read_snapshot, write_snapshot
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.errors import InputError
from rsel_backend.kinds.drift import Drift
from rsel_backend.kinds.from_pixels import PixelEstimator, Pixels
from rsel_backend.kinds.kind import Kind
from rsel_backend.kinds.learner import Transfer
from rsel_backend.kinds.registry import kind_named
from rsel_backend.labels.agreement import agreement
from rsel_backend.labels.answer import NONE_FITS, Answer, OneClass
from rsel_backend.labels.consensus import Consensus
from rsel_backend.labels.reliability import AnnotatorRecord
from rsel_backend.media.decoding import upright_size
from rsel_backend.media.sources import ImageSource, as_sources


class Campaign:
    """Propose rows to label, take their labels, and pre-label the rest.

    Start one with `Campaign.from_images`, or from features of your own. The same calls with the same `seed` give the
    same results. Bad input raises a `ValueError` that names the argument.

    Args:
        features: An (n, d) array with a row for each image. A float32 array is kept without being copied, so do not
            change it afterwards. A memory-mapped one stays on disk until rows are added or dropped.
        selector: "joint" is the joint paper's search, with the labelled rows as open facilities. "paper" runs
            `select_joint` as published in each round, and "ipm" runs IPM.
        transfer: "refined", or "representative" to give each row its representative's label.
        seed: It decides every random choice.

    Examples:
        >>> campaign = Campaign([[0, 1], [0, 1.1], [1, 0], [1.1, 0]])
        >>> campaign.label([0, 2], ["up", "right"])
        >>> campaign.prelabel().labels.tolist()
        ['up', 'up', 'right', 'right']
    """

    def __init__(
        self,
        features: ArrayLike,
        selector: SelectorName = "joint",
        transfer: Transfer = "refined",
        seed: int = 0,
        *,
        _hyper: Hyperparameters = DEFAULTS,
    ) -> None:
        check_options(selector, transfer, seed)
        estimator = LabelTransfer(OneClass, transfer, _hyper)
        self._start(kind_named(), Rows(as_features(features)), estimator, selector, transfer, seed)

    @classmethod
    def from_images(
        cls,
        images: Iterable[ImageSource],
        kind: str = "classes",
        classes: Iterable[str] | Mapping[str, str] = (),
        *,
        selector: SelectorName = "joint",
        transfer: Transfer = "refined",
        seed: int = 0,
        encoder: str | None = None,
        tune: bool | None = None,
        merge_copies: bool | None = None,
        progress: bool = True,
    ) -> Self:
        """Start a campaign that learns as `rsel up` does: with every encoder, the class names, tuning and copies.

        The slow work is done by the first `propose`, `prelabel` or `plan.next` after new labels. For boxes and masks,
        that trains a detector, which takes a minute or two. Features are cached under `RSEL_DATA_DIR`.

        Args:
            images: Paths, PIL images or uint8 arrays. A row is a place in this list. Every one must be readable.
            kind: "classes", "tags", "boxes" or "masks". It decides what a label is: see `label`.
            classes: The names of the classes, or a description for each name. Labels may bring more. Names that say
                what is in the picture give pre-labels before the first label.
            selector: As for `Campaign`.
            transfer: As for `Campaign`. It applies to classes alone.
            seed: It decides every random choice.
            encoder: The first encoder, in place of `RSEL_ENCODER`.
            tune: Whether to use a fine-tuned encoder, in place of `RSEL_TUNE`. By default held-out labels decide.
            merge_copies: Whether a group of copies counts as one image, in place of `RSEL_MERGE_COPIES`.
            progress: Whether slow work shows a progress bar.
        """
        check_options(selector, transfer, seed)
        own, listed, sources = kind_named(kind), _described(classes), as_sources(images, "from_images")
        if not sources:
            raise InputError("images is empty: give some paths, PIL images or arrays")
        own.form_type.listing(list(listed))  # A kind may refuse these classes, and should do so before the slow work.
        given: dict[str, Any] = {"encoder": encoder, "tune": tune, "merge_copies": merge_copies}
        settings = MediaSettings(**{name: value for name, value in given.items() if value is not None})
        held = Images(settings, progress=progress)
        rows = Rows(as_features(held.add(dict(enumerate(sources)))))
        held.start_tuning_afresh([own.name, selector, seed, given])
        return cls.__new__(cls)._start(own, rows, None, selector, transfer, seed, listed, held)

    @classmethod
    def with_estimator(
        cls, features: np.ndarray, estimator: PixelEstimator, classes: Iterable[str], selector: SelectorName, seed: int
    ) -> Self:
        """For the commands, which embed a folder or read an archive themselves. It is not public."""
        listed, rows = dict.fromkeys(classes, ""), Rows(as_features(features))
        return cls.__new__(cls)._start(estimator.kind, rows, estimator, selector, estimator.transfer, seed, listed)

    def __len__(self) -> int:
        """How many rows there have been, with those that were dropped."""
        return self._loop.rows.n_ever

    @property
    def labels(self) -> dict[int, Any]:
        """A copy of the labels given so far, by row. A split row has the likeliest of its answers."""
        self.state.rule(labels_only=True)
        return {row: answer.to_python() for row, answer in self._loop.answers.items() if answer}

    @property
    def votes(self) -> dict[int, dict[str | None, Any]]:
        """Each annotator's latest answer, by row. An unnamed annotator is None, and so is "none of these"."""
        cases = self.state.cases
        return {
            row: {
                vote.annotator: None if vote.answer == NONE_FITS else vote.answer.to_python()
                for vote in filter(cases.get(row, Consensus()).is_valid, own)
            }
            for row, own in self.state.votes.items()
        }

    @property
    def n_rounds(self) -> int:
        """How many proposals were followed by labels. The IPM selector leans more on uncertainty as it grows."""
        return self._loop.selector.n_rounds

    def propose(self, k: int, *, queued: Iterable[int] = ()) -> np.ndarray:
        """Return `k` distinct unlabelled rows, best first, or all that are left. Of a group of copies it picks one.

        Args:
            k: How many rows to pick.
            queued: Rows that are about to be labelled. The picks avoid them, and the rows that they stand for.
        """
        return self._ruled_loop.propose(as_count(k, "k"), self._loop.rows.checked(queued, "queued"))

    def label(
        self,
        rows: Iterable[int],
        labels: Iterable[Any],
        *,
        annotator: str | None = None,
        saw_prelabel: bool = False,
        from_drafts: bool = False,
    ) -> None:
        """Record one person's answers. A row's label is what its annotators say together.

        An answer for a row that a plan or an audit has asked about is one more look at it. Labelling any other row
        again corrects that person's answer.

        Args:
            rows: The rows that were labelled.
            labels: An answer for each row. A class is a string, and an integer is converted to a string. Tags are a
                list of strings. Boxes are a list of `(class, left, top, right, bottom)`, in pixels of the image after
                its EXIF rotation. Masks are a list of `(class, boolean array)` of that image's height and width.
                An empty list says that there is no tag or no object.
            annotator: Who answered. Leave it out for one person who works alone.
            saw_prelabel: Whether they could see a suggested answer. Such an answer never helps to settle a row,
                so it is refused for a second look.
            from_drafts: Whether they started from what `plan.drafts` gave for each row. Always set it if they did,
                or an error that was planted in a draft could become a label.
        """
        self.state.vote(self._answers(rows, labels, "labels"), annotator, saw_prelabel, from_drafts)

    def label_none(self, rows: Iterable[int], *, annotator: str | None = None) -> None:
        """Record the answer "none of these". Picks avoid rows like these, and an audit counts it as an error."""
        self._check_one_class("label_none", "give `label` an empty list")
        self.state.vote(dict.fromkeys(self._loop.rows.checked(rows).tolist(), NONE_FITS), annotator)

    def annotators(self) -> list[AnnotatorRecord]:
        """Each annotator's number of answers, accuracy and confusions, going by the other votes and by the model."""
        return self.state.reliability().annotators()

    def set_aside(self, annotators: Iterable[str | None]) -> None:
        """Ignore these people's votes, and ask them nothing. The votes are kept, so an empty list takes that back."""
        self.state.set_team(self.state.team._replace(set_aside=_names(annotators, "annotators")))

    def unlabel(self, rows: Iterable[int]) -> None:
        """Take back every answer and skip for these rows, so that they can be proposed again."""
        self.state.forget(self._loop.rows.checked(rows))

    def skip(self, rows: Iterable[int]) -> None:
        """Never propose these rows. They are still pre-labelled."""
        self._loop.skip(self._loop.rows.checked(rows).tolist())

    def add(self, features: Any) -> np.ndarray:
        """Append rows, and return their numbers. A campaign from images takes images here."""
        loop, images = self._loop, self.state.images
        if images:
            if not (sources := as_sources(features, "add")):
                return np.empty(0, np.intp)
            check_size(len(loop.rows) + len(sources), "the pool", len(loop.context.classes))
            added = images.add(dict(enumerate(sources, len(self))))
            self._pixel_estimator.pixels = images.pixels()
        else:
            added = as_features(features, dimensions=loop.rows.dimensions)
            check_size(len(loop.rows) + len(added), "the pool", len(loop.context.classes))
        return loop.add(added)

    def drift(
        self,
        rows: Iterable[int],
        *,
        images: Iterable[ImageSource] | None = None,
        false_alarm_rate: float = FALSE_ALARM_RATE,
    ) -> Drift:
        """Test whether these rows differ from all the others: by a camera, a new class, or the classes' shares.

        It needs no label of `rows`, and trains nothing.

        Args:
            rows: The arrivals, as `add` returned them.
            images: For a campaign of features, an image for each of its rows. Features hardly show a change of
                exposure or colour, so without the images such a change is usually missed.
            false_alarm_rate: The highest probability that one call reports a change when there is none.
        """
        return campaign_drift(self.state, rows, images, false_alarm_rate)

    def drop(self, rows: Iterable[int]) -> None:
        """Take rows out of the pool, with their labels and features. The other rows keep their numbers."""
        self._loop.drop(dropped := as_rows(rows, len(self)))
        self.state.forget(dropped)
        if self.state.images:
            self.state.images.drop(dropped.tolist())

    def prelabel(self) -> Prelabels:
        """Give every row a pre-label, in the form that `label` takes. Each box or mask also has a score."""
        result = self._ruled_loop.prelabel()
        return replace(result, labels=mapped(result.labels, _to_python))

    def assign(self, picks: Iterable[int]) -> np.ndarray:
        """For each row, the pick or labelled row that would stand for it once `picks` are labelled."""
        return self._ruled_loop.fit.assign(self._loop.rows.checked(picks, "picks"))

    def finish(
        self,
        accuracy: float = 0.95,
        confidence: float = 0.95,
        *,
        each_class: bool = False,
        each: Iterable[object] | None = None,
        critical: Iterable[str] = (),
        recall: float = 0.95,
        whole_labels: bool = False,
        reviewers: Iterable[str | None] | None = None,
    ) -> Plan:
        """Return a plan that ends with the whole set proven.

        With probability at least `confidence`, at least `accuracy` of all the labels, people's too, then equal their
        row's settled answer: the one that two blind looks agree on, or a reviewer's. For tags and boxes, the promise
        is that the mean of the rows' F1 is at least `accuracy`. Calling this again, as after `load` or with another
        accuracy, goes on with the proof.

        Args:
            accuracy: The share of the labels that must be right.
            confidence: The probability with which that promise holds.
            each_class: Whether the promise must hold for each class's labels. For tags and boxes, the promise is then
                that for each class, at least `accuracy` of all the labels are right about that class.
            each: A value for each row, such as its production line. The promise then holds in each slice of the rows
                that share a value. After `add`, call this again with the new rows' values too.
            critical: Classes of which few images may be missed.
            recall: Of the rows whose settled answer has a `critical` class, the share that must be labelled with it.
            whole_labels: Whether a label of tags or boxes counts only if all of it is right, and not by its F1.
            reviewers: The annotators whose one answer settles a row. `None` in the list is the unnamed annotator.
                The campaign keeps the list until another is given.
        """
        slices, n_rows = dict(enumerate(map(str, () if each is None else each))), self._loop.rows.n_ever
        if isinstance(each, str) or (each is not None and len(slices) != n_rows):
            raise InputError(f"each must have a value for each of the {n_rows:,} rows, even those that were dropped")
        by_f1, names = self.state.kind.form_type.answer.per_class, [critical] if isinstance(critical, str) else critical
        scope = Scope.of("each" if slices else None, names, recall, by_f1 and not whole_labels)
        scope.check(self.state.listed or scope.critical, slices.values())
        goal = Goal.of(accuracy, confidence, each_class, scope=scope)
        self._name_reviewers(reviewers)
        return Plan(self.state, goal, slices)

    def audit(
        self, n: int, *, exclude: Iterable[str] = (), reviewers: Iterable[str | None] | None = None
    ) -> np.ndarray:
        """Freeze the pre-labels, and return a random sample of up to `n` rows, to label without seeing theirs.

        Each then needs a second look, which `next_looks` hands out, unless one of the `reviewers` has labelled it.
        Rows that are pre-labelled as a class in `exclude` are neither audited nor accepted. A new audit replaces the
        last one.
        """
        self._check_one_class("audit", "use `finish`")
        if not (labels := self.labels):
            raise InputError("there are no pre-labels to audit: label a few batches first")
        self._name_reviewers(reviewers)
        state, result, rows = self.state, self._ruled_loop.prelabel(), self._loop.targets(self.state.cases)
        texts, excluded = mapped(result.labels, _to_text), known_classes(exclude, state.loop.context.classes)
        rows = rows[np.array([text not in excluded for text in texts[rows]], bool)]
        rng = np.random.default_rng([self._loop.seed, len(labels), 2, len(state.checks)])
        state.audit = AuditSample.draw(rows, texts[rows], result.confidence[rows], n, rng)
        state.checks.append([])
        state.roster.give(state.audit.sample.tolist(), None)
        return state.audit.sample.copy()

    def next_looks(self, k: int, *, annotator: str | None = None) -> np.ndarray:
        """Return at most `k` of the audit's rows that have no settled answer, for that person to label blind.

        As in a plan, a row goes to someone who has not seen it if anybody else is at work. So the result can be empty
        for one person while others still have rows.
        """
        state, sample, k = self.state, self._audit().sample, as_count(k, "k", least=1)
        over = {row for row, case in self._audited_cases().items() if case.is_settled or case.is_unsettleable}
        live = sample[self._loop.rows.are_live(sample) & ~np.isin(sample, [*over, *self._loop.skipped])]
        if check_annotator(annotator) in state.team.set_aside:
            return live[:0]
        for held in state.roster.start_turn(annotator, state.cases, state.team.set_aside):
            if len(rows := live[~np.isin(live, list(held))][:k]):
                break
        state.roster.give(rows.tolist(), annotator)
        return rows

    def certify(self, precision: float = 0.95, confidence: float = 0.95) -> Certificate:
        """Return the unlabelled rows whose frozen pre-labels may be accepted.

        With probability at least `confidence`, at least `precision` of them equal their settled answer.
        It can be called again and again as answers come in. Each other precision, and each other audit, adds to
        the certificate's `overall_risk`.
        """
        state, loop, audit, cases = self.state, self._loop, self._audit(), self._audited_cases()
        answers = {row: case.answer.text or None for row, case in cases.items() if case.answer and case.is_settled}
        lost = [*audit.rows[~loop.rows.are_live(audit.rows)], *(row for row in cases if cases[row].is_unsettleable)]
        certificate = audit.certify(answers, Promise(precision, confidence), loop.skipped, lost, state.cases)
        found = (
            Agreement(trusts_people=True)
            if audit.trusts_people
            else agreement(cases.values(), len(loop.context.classes))
        )
        check = PromiseCheck(float(precision), float(confidence), len(certificate.rows))
        state.checks[-1] = list({each[:2]: each for each in [*state.checks[-1], check]}.values())
        return replace(certificate, audits=[list(each) for each in state.checks], agreement=found)

    def save(self, file: File) -> None:
        """Write the whole campaign, with its features and its proof so far, as one NumPy archive with nothing pickled.

        Image files are saved by their paths, and images in memory with their pixels. Saving over a file of an earlier
        format keeps a copy of it as `NAME.format-N`.
        """
        write_snapshot(file, FORMAT_VERSION, *self.state.saved())

    @classmethod
    def load(cls, file: File, *, folder: str | PathLike[str] | None = None) -> Self:
        """Read what `save` wrote, in this release or an earlier one.

        Args:
            file: A path, or a binary file.
            folder: Where the image files are now, if the folder that held them all has moved. A file that is missing
                or has changed is an error.
        """
        document, arrays = read_snapshot(file, FORMAT_VERSION)
        upgrade(document, arrays)
        kind, options, images = kind_named(document["kind"]), document["options"], None
        if "images" in document:
            images = Images.loaded(document["images"], arrays, None if folder is None else Path(folder))
        is_plain = images is None and kind is kind_named()
        estimator = LabelTransfer(OneClass, options["transfer"]) if is_plain else None
        rows = Rows(as_features(arrays["features"]), arrays["rows"], document["n_rows"])
        campaign = cls.__new__(cls)._start(kind, rows, estimator, **options, listed=document["classes"], images=images)
        campaign.state.restore(document, arrays)
        return campaign

    def _start(
        self,
        kind: type[Kind],
        rows: Rows,
        estimator: Estimator | None,
        selector: SelectorName,
        transfer: Transfer,
        seed: int,
        listed: Mapping[str, str] = {},
        images: Images | None = None,
    ) -> Self:
        """With no `estimator`, it takes the kind's own."""
        check_size(len(rows), "the pool", len(listed))
        if estimator is None:
            pixels, settings = (images.pixels(), images.settings) if images else (Pixels(), MediaSettings())
            progress = bool(images and images.progress)
            estimator = PixelEstimator(kind, pixels, settings, listed, bool(listed), transfer, progress=progress)
        self._loop: ArrayCampaign = ArrayCampaign(rows, estimator, Selector(selector), seed)
        self.state = CampaignState(kind, self._loop, transfer, dict(listed), images)
        return self

    @property
    def _ruled_loop(self) -> ArrayCampaign:
        """The loop, ready to be fitted. Rulings wait until now, so that `label` stays quick."""
        self.state.rule()
        return self._loop

    @property
    def _pixel_estimator(self) -> PixelEstimator:
        assert isinstance(self._loop.estimator, PixelEstimator)
        return self._loop.estimator

    def _answers(self, rows: Iterable[int], values: Iterable[Any], name: str) -> dict[int, Answer]:
        numbers, listed = self._loop.rows.checked(rows).tolist(), [values] if isinstance(values, str) else list(values)
        if len(listed) != len(numbers):
            raise InputError(f"{name} has {len(listed)} entries for {len(numbers)} rows: give one label for each row")
        answer_type = self.state.kind.form_type.answer
        return {
            row: value
            if isinstance(value, answer_type)
            else answer_type.from_python(value, f"{name}[{place}]", partial(self._image_size, row))
            for place, (row, value) in enumerate(zip(numbers, listed, strict=True))
        }

    def _audit(self) -> AuditSample:
        if self.state.audit is None:
            raise InputError("there is no audit: call audit(), and label the rows that it returns")
        return self.state.audit

    def _audited_cases(self) -> dict[int, Consensus]:
        audit = self._audit()
        cases = self.state.trusted_cases() if audit.trusts_people else self.state.cases
        return {row: cases[row] for row in audit.sample.tolist() if row in cases}

    def _name_reviewers(self, reviewers: Iterable[str | None] | None) -> None:
        if reviewers is not None:
            self.state.set_team(self.state.team._replace(reviewers=_names(reviewers, "reviewers")))

    def _image_size(self, row: int) -> tuple[int, int]:
        assert self.state.images is not None, "only a campaign from images takes answers in pixels"
        return upright_size(self.state.images.files[row]())[:2]

    def _check_one_class(self, feature: str, remedy: str) -> None:
        if (kind := self.state.kind).form_type.answer.per_class:
            raise InputError(f"{feature} is for one class in each image, and this campaign is of {kind.name}: {remedy}")


def check_options(selector: str, transfer: str, seed: int) -> None:
    check_choice(selector, "selector", ("joint", "paper", "ipm"))
    check_choice(transfer, "transfer", ("refined", "representative"))
    as_count(seed, "seed")


def _described(classes: Iterable[str] | Mapping[str, str]) -> dict[str, str]:
    if isinstance(classes, str):
        raise InputError(f"classes must be a list, such as [{classes!r}]")
    given = classes if isinstance(classes, Mapping) else dict.fromkeys(classes, "")
    return dict(zip(as_labels(given, len(given), "classes"), map(str, given.values()), strict=True))


def _names(annotators: Iterable[str | None], name: str) -> frozenset[str | None]:
    if isinstance(annotators, str) or not isinstance(annotators, Iterable):
        raise InputError(f"{name} must be a list of names, such as [{annotators!r}]")
    return frozenset(map(check_annotator, annotators))


def _to_python(answer: Answer) -> Any:
    return answer.to_python()


def _to_text(answer: Answer) -> str:
    return answer.text
