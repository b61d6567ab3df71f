"""Four annotators at once through 20 rounds on 10,000 tasks: failed Submits, and the backend's memory. Needs psutil."""

import random
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
from large_pools import large_pool, parser
from pools import print_header, print_row
from studio_rig import Rig, servers

N_ANNOTATORS, N_ROUNDS, N_TASKS = 4, 20, 10_000
THINKING_SECONDS = 0.5, 2.5


def annotate(rig: Rig, number: int) -> list[int]:
    """Sign up, and label through the stream in a session of one's own. Returns the status of each Submit."""
    invitation, statuses, rng = rig.client.get("api/invite")["token"], [], random.Random(number)
    with httpx.Client(base_url=rig.client.address, timeout=120, headers={"Connection": "close"}) as browser:
        time.sleep(2 * number)
        browser.get(path := f"/user/signup/?token={invitation}")
        form = {"email": f"annotator{number}@example.com", "password": secrets.token_hex(10)}
        browser.post(
            path,
            data=form | {"csrfmiddlewaretoken": browser.cookies["csrftoken"], "how_find_us": "Other", "elaborate": "-"},
        )
        browser.headers["X-CSRFToken"] = browser.cookies["csrftoken"]
        while rig.status().round <= N_ROUNDS:
            served = browser.get(f"/api/projects/{rig.id}/next/")
            time.sleep(rng.uniform(*THINKING_SECONDS))
            if served.is_server_error:
                continue
            task = served.raise_for_status().json()
            body = {
                "result": rig.right_result(task["id"]),
                "lead_time": 1,
                "parent_prediction": task["predictions"][0]["id"] if task["predictions"] else None,
            }
            statuses.append(browser.post(f"/api/tasks/{task['id']}/annotations/", json=body).status_code)
    return statuses


def main() -> None:
    files = parser(__doc__).parse_args().files
    with servers() as (client, url), ThreadPoolExecutor(N_ANNOTATORS) as pool:
        rig = Rig(client, url, *large_pool(files, N_TASKS))
        rig.connect()
        rig.rest(1)
        backend = next(child for child in psutil.Process().children() if "serve" in child.cmdline())
        annotators, peaks = [pool.submit(annotate, rig, number) for number in range(N_ANNOTATORS)], {}
        while not all(each.done() for each in annotators):
            quarter = min(3, (rig.status().round - 1) * 4 // N_ROUNDS)
            peaks[quarter] = max(peaks.get(quarter, 0), backend.memory_info().rss)
            time.sleep(0.5)
        statuses = [status for each in annotators for status in each.result()]
    print_header(["Submits", "Failed", "Peak memory in each five rounds, MB"])
    print_row(
        [
            len(statuses),
            sum(status != 201 for status in statuses),
            ", ".join(f"{peak / 1e6:.0f}" for peak in peaks.values()),
        ]
    )


if __name__ == "__main__":
    main()
