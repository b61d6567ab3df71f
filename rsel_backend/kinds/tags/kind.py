"""The kind for tags, with its files and its presenter."""

from collections.abc import Mapping
from typing import ClassVar

from rsel_backend.formats.tables.table import Table
from rsel_backend.formats.tables.tags import read_table
from rsel_backend.kinds.files import Files
from rsel_backend.kinds.kind import Kind, Use
from rsel_backend.kinds.presenter import Presenter, Wording
from rsel_backend.kinds.tags.claims import TagClaims
from rsel_backend.kinds.tags.form import TagForm
from rsel_backend.kinds.tags.learner import TagLearner
from rsel_backend.labels.tags import NONE, TagSet, joined
from rsel_backend.studio.form import Form


class TagFiles(Files):
    needed_columns = "the column path, and label, tag, or one for each tag"

    def read_table(self, table: Table) -> list[str]:
        return read_table(table)

    def join(self, earlier: TagSet, later: TagSet) -> TagSet:
        ticked = earlier.ticked | later.ticked
        return TagSet(ticked, (earlier.unknown | later.unknown) - ticked)

    def columns(self, form: Form, answer: TagSet, *, typed: bool) -> dict[str, object]:
        label, unknown = joined(answer.ticked) or NONE, form.unknown_in(answer)
        if typed:
            return {"label": label, "tags": sorted(answer.ticked), "unknown": sorted(unknown)}
        return {"label": label, "unknown": joined(unknown)}


class TagPresenter(Presenter):
    claims = TagClaims
    wording = Wording(
        "tag",
        "tags",
        right="A label is right when its whole set of tags is.",
        f1="An image scores the F1 of its tags, and 1 if it rightly has none.",
        together="A label is right when its whole set of tags is.",
        each="That is for each tag on its own: a label is right about a tag if it rightly has it or lacks it.",
        in_each="about each tag",
        empty=(
            "a form that is submitted untouched counts as saying that no tag applies. To rule out slips, add "
            '<Choice value="None of these"/> and required="true" to the <Choices> tag.'
        ),
        blank="submitted blank, where the form asks for a choice",
        novel="",
        measure="F1 of the pre-labels' tags",
        score="F1",
        skills=(
            "Precision and recall are measured on the labelled images, each tagged without its own label. Picks are "
            "harder than the other images, which pulls them down. Right on picks is of the recent picks that had a "
            "tag or were given it."
        ),
    )


class Tags(Kind[TagSet]):
    name = "tags"
    form_type = TagForm
    learner_type = TagLearner
    files = TagFiles()
    presenter = TagPresenter()
    refusals: ClassVar[Mapping[Use, str]] = {
        Use.CLASS_FOLDERS: "an image can have many tags, so it fits in no class folder: export to .csv or .jsonl"
    }
