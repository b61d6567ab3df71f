"""The tuned numbers of a campaign, as one value. A benchmark varies one with `dataclasses.replace`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Hyperparameters:
    """docs/method.md says what each step does, and docs/benchmarks.md what it earns."""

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

    name_prior: float = 0.2  # how much the labels must say against the names to halve our trust in them
    learn_confidence: bool = True

    # Half the head's. Smoothing draws a class together, and a wider hinge would keep picks out of mixed groups.
    hinge_margin: float = 0.25
    weigh_by_uncertainty: bool = True
    ipm_decay: float = 0.95


DEFAULTS = Hyperparameters()
