"""The hyperparameters of a campaign. A benchmark varies one with `dataclasses.replace`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Hyperparameters:
    """The docs on the method say what each step does, and those on the benchmarks say how much it gains."""

    adaptation_passes: int = 3
    smoothing: float = 0.8  # how far features spread over the graph

    head_epochs: int = 2
    head_steps: int = 20  # in each epoch
    head_learning_rate: float = 3e-3
    head_margin: float = 0.5

    max_landmarks: int = 2_000
    ridge: float = 0.7
    balance: float = 0.4  # 0 weighs every label alike, 1 every class
    unsmoothed_share: float = 0.3
    self_training_passes: int = 3
    source_weight: int = 3
    even_labels_per_class: int = 30  # with this many, the probe counts as much as self-training
    arbiter: bool = True

    name_prior: float = 0.2  # this much evidence from labels halves the weight of the zero-shot prediction
    learn_confidence: bool = True

    # This is half of `head_margin`. Smoothing tightens classes, so a wider hinge would avoid mixed groups.
    hinge_margin: float = 0.25
    weigh_by_uncertainty: bool = True
    ipm_decay: float = 0.95


DEFAULTS = Hyperparameters()
