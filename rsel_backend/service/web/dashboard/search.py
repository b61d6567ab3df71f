"""Find images by a text, and queue them: the way to hunt for a rare class."""

import numpy as np
from fastapi import HTTPException

from rsel_backend.jobs.encoding import Encoders
from rsel_backend.jobs.job import EmbeddingResult
from rsel_backend.kinds.kind import Use
from rsel_backend.service.loop.job_runner import JobOutput
from rsel_backend.service.web.dashboard.board import Board
from rsel_backend.service.web.dashboard.models import Found

N_FOUND = 24


def search(board: Board, seen: JobOutput | None, encoders: Encoders | None, text: str) -> Found:
    """Among the tasks that nobody has touched."""
    if board.kind and (refusal := board.kind.refusals.get(Use.SEARCH)):
        raise HTTPException(409, f"There is no search here: {refusal}.")
    is_off = encoders is None or encoders.image_text is None or not encoders.settings.view_images
    if encoders is None or is_off or (board.kind and board.kind.learner_type.job is None):
        raise HTTPException(
            409, "Search needs a project of images, and neither RSEL_VIEW_IMAGES=0 nor RSEL_TEXT_MODEL=none."
        )
    if seen is None or not isinstance(seen.studied, EmbeddingResult) or seen.studied.image_text is None:
        raise HTTPException(
            409, "The image-text model has not seen these images yet. The top of the page says how far it is."
        )
    likeness, places = seen.studied.image_text @ encoders.embed_phrases([text])[0], seen.studied.places
    scores = {
        task: likeness[places[seen.contents[task]]]
        for task in board.showable(seen.contents)
        if seen.contents[task] in places
        and board.tasks[task].untouched
        and board.tasks[task].image == seen.images[task]
    }
    tasks = np.array(list(scores), int)[np.argsort(-np.array(list(scores.values())), kind="stable")[:N_FOUND]]
    return Found(cards=list(map(board.card, tasks.tolist())), n_searched=len(scores))
