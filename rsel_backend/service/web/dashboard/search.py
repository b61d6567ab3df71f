"""Find images by a text, which is how a lead finds examples of a rare class."""

import heapq

from fastapi import HTTPException

from rsel_backend.jobs.encoding import Encoders
from rsel_backend.jobs.job import EmbeddingResult
from rsel_backend.jobs.text_search import similarities
from rsel_backend.kinds.kind import Use
from rsel_backend.service.loop.job_runner import JobOutput
from rsel_backend.service.web.dashboard.project_view import ProjectView
from rsel_backend.service.web.responses import Json

N_FOUND = 24


def search(view: ProjectView, output: JobOutput | None, encoders: Encoders | None, text: str) -> Json:
    """Search the tasks that nobody has answered or skipped."""
    if view.kind and (refusal := view.kind.refusals.get(Use.SEARCH)):
        raise HTTPException(409, f"There is no search here: {refusal}.")
    is_off = encoders is None or encoders.image_text is None or not encoders.settings.view_images
    if encoders is None or is_off or (view.kind and view.kind.learner_type.job is None):
        raise HTTPException(409, "Search needs images, and neither RSEL_VIEW_IMAGES=0 nor RSEL_TEXT_MODEL=none.")
    if output is None or not isinstance(output.result, EmbeddingResult) or output.result.image_text is None:
        raise HTTPException(409, "The image-text model has not seen these images yet. Its progress is shown above.")
    contents = {
        task: output.contents[task]
        for task in view.showable(output.contents)
        if view.tasks[task].untouched and view.tasks[task].image == output.images[task]
    }
    similarity = similarities(encoders, output.result, set(contents.values()), text)
    scores = {task: similarity[content] for task, content in contents.items() if content in similarity}
    tasks = heapq.nlargest(N_FOUND, scores, key=scores.__getitem__)
    return {"cards": list(map(view.card, tasks)), "n_searched": len(scores)}
