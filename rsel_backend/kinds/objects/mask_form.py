"""How masks look in Label Studio."""

from rsel_backend.kinds.objects.form import BoxForm
from rsel_backend.labels.masks import MaskedObjects


class MaskForm(BoxForm):
    answer = MaskedObjects
    control_tags = ("BrushLabels",)
