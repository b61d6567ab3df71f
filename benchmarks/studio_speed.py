"""What people wait for in a real Label Studio on SQLite: the next batch, Submit, pre-labels, acceptance."""

import io
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
from large_pools import large_pool, parser
from PIL import Image
from pools import print_header, print_row
from studio_rig import RESTING, Rig, servers, timed, wait_for

from rsel_backend.encoders.cache import digest
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.jobs.embedding_job import EmbeddingJob
from rsel_backend.jobs.encoding import Encoders
from rsel_backend.jobs.job import JobInput
from rsel_backend.jobs.worker import WorkerProcess
from rsel_backend.labels.answer import OneClass
from rsel_backend.studio.client import StudioError
from rsel_backend.studio.predictions import Predictions
from rsel_backend.studio.tasks import TaskMirror

BATCH_SIZE, N_BATCHES, N_AT_REST, N_EMBEDDED, AUDIT_SIZE = 20, 7, 30, 200, 70
THINKING_SECONDS = 0.8


def next_batch(rig: Rig) -> None:
    """Label through the stream without a break, noting what the backend is doing at each Submit."""
    rig.connect()
    rig.rest(1)
    waits, submits = [], defaultdict(list)
    for number in range(1, N_BATCHES + 1):
        while picks := rig.status().batch:
            task, status = rig.next_task(), rig.status()
            seconds = rig.submit(task["id"], task["predictions"])
            submits["at rest" if status.activity == RESTING else "we publish"].append(seconds)
            if picks == [task["id"]]:
                break
            time.sleep(THINKING_SECONDS)
        start = time.perf_counter()
        while rig.status().round == number:
            time.sleep(THINKING_SECONDS / 2)
            submits["a round runs"].append(rig.submit(task["id"]))  # a second, equal label starts no further round
        assert rig.next_task()["id"] == rig.status().batch[0]
        waits.append(time.perf_counter() - start)
    # An annotator who never pauses meets the bulk write in the end.
    submits["we publish"] += repeated_submits(rig, lambda _: rig.status().n_prelabelled < 0.9 * len(rig.truth))
    rig.rest(N_BATCHES + 1)
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(embed_and_tune)
        submits["images are embedded and the encoder is tuned"] = repeated_submits(rig, lambda _: not job.done())
        job.result()
    at_rest = submits.pop("at rest") + repeated_submits(rig, lambda count: count < N_AT_REST)
    rig.run("disconnect")
    read = timed(TaskMirror(rig.client, rig.id, rig.kind.form, set()).read_all)
    _report(f"Last label to first new pick, {len(rig.truth):,} tasks, worst of {N_BATCHES}", max(waits), read)
    for name, found in submits.items():
        title = f"Submit while {name}, mean of {len(found)}, the slowest {max(found):.1f} s"
        _report(title, np.mean(found), np.mean(at_rest))


def repeated_submits(rig: Rig, going_on: Callable[[int], bool]) -> list[float]:
    """Equal labels on tasks that have one, so that the backend sees changes and no batch fills."""
    seconds: list[float] = []
    tasks = rig.labelled[: N_BATCHES * BATCH_SIZE]
    while going_on(len(seconds)):
        seconds.append(rig.submit(tasks[len(seconds) % len(tasks)]))
        time.sleep(THINKING_SECONDS)
    return seconds


def embed_and_tune() -> None:
    """What a backend does behind its rounds, at the same priority, on images of noise."""
    rng, files = np.random.default_rng(), {}
    for _ in range(N_EMBEDDED):
        Image.fromarray(rng.integers(256, size=(224, 224, 3), dtype=np.uint8)).save(file := io.BytesIO(), "JPEG")
        files[digest(file.getvalue())] = file.getvalue
    settings, labels = (
        MediaSettings(view_images=N_EMBEDDED, tune=True),
        {each: OneClass(str(each[0] % 4)) for each in files},
    )
    with closing(WorkerProcess()) as executor:
        encoders = Encoders(settings, executor)
        with encoders.cache("noise") as cache:
            cache.put({each: rng.random(8, np.float32) for each in files}, [])
        made = EmbeddingJob(encoders, JobInput("noise", "noise", files, {}, labels, {}), lambda *_: None)
        assert list(made.run())[-1] and not made.warnings


def refresh(rig: Rig) -> None:
    """Classes that hold a third of the pool get their first labels in one batch."""
    sizes = Counter(rig.truth.values()).most_common()
    n_late = np.searchsorted(np.cumsum([size for _, size in sizes]), len(rig.truth) / 3) + 1
    late = [name for name, _ in sizes[:n_late]]
    members = {name: [task for task, label in rig.truth.items() if label == name][:BATCH_SIZE] for name, _ in sizes}
    for name in members.keys() - late:
        rig.submit(members[name][0])
    rig.connect()
    rig.rest(1)
    before, opened = Predictions(rig.client, rig.id, rig.kind.form).current, rig.next_task()
    batch = [tasks[rank] for rank in range(BATCH_SIZE) for tasks in map(members.get, late)][:BATCH_SIZE]
    for task in batch:
        rig.submit(task)
    start, submits, n_failed = time.perf_counter(), [], 0
    wait_for(lambda: rig.status().activity != RESTING)
    while rig.status().activity != RESTING:
        try:
            submits.append(rig.submit(batch[0]))
        except StudioError:
            n_failed += 1
        time.sleep(4 * THINKING_SECONDS)
    seconds = time.perf_counter() - start
    rig.submit(opened["id"], opened["predictions"])
    rig.run("disconnect")
    after = Predictions(rig.client, rig.id, rig.kind.form).current
    changed = np.mean([each.answer != before[task].answer for task, each in after.items()])
    name = f"Refreshing {len(after):,} pre-labels, {changed:.0%} changed"
    submitted = f"{n_failed} of {n_failed + len(submits)} Submits failed, the slowest took {max(submits):.1f} s"
    _report(f"{name}; {submitted}", seconds, rig.import_predictions(list(rig.truth)))


def acceptance(rig: Rig) -> None:
    """The whole command, on a pool whose every pre-label is right."""
    for task in {label: task for task, label in rig.truth.items()}.values():
        rig.submit(task)
    rig.connect()
    rig.rest(1)
    rig.run("audit", "--size", str(AUDIT_SIZE))
    for _ in range(AUDIT_SIZE):
        rig.submit(rig.next_task()["id"])
    rig.rest(2)
    seconds = timed(lambda: rig.run("accept", "--yes"))
    wait_for(lambda: rig.status().n_accepted + rig.status().n_labelled == len(rig.truth))
    n_accepted = rig.status().n_accepted
    rig.run("disconnect")
    _report(f"Accepting {n_accepted:,} labels", seconds, rig.import_predictions(list(rig.truth)[:n_accepted]))


def _report(name: str, ours: float, peer: float) -> None:
    print_row([name, f"{ours:.2f} s", f"{peer:.2f} s", f"{ours / peer:.2f}x"])


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--batch-tasks", type=int, default=10_000, help="0 leaves that part out")
    options.add_argument("--refresh-tasks", type=int, default=50_000, help="0 leaves that part out")
    options.add_argument("--accepted", type=int, default=10_000, help="0 leaves that part out")
    arguments = options.parse_args()
    with servers() as (client, url):
        print_header(["", "Ours", "Peer", "Ratio"])
        for measure, n_tasks in ((next_batch, arguments.batch_tasks), (refresh, arguments.refresh_tasks)):
            if n_tasks:
                measure(Rig(client, url, *large_pool(arguments.files, n_tasks)))
        if arguments.accepted:
            classes = np.arange(arguments.accepted + AUDIT_SIZE + 4) % 4
            features = np.eye(4, 64)[classes] + np.random.default_rng(0).normal(0, 0.02, (len(classes), 64))
            acceptance(Rig(client, url, features, classes.astype(str).astype(object)))


if __name__ == "__main__":
    main()
