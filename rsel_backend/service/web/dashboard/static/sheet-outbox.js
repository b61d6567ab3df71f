// Sends each confirmation and undo until the backend says that Label Studio has it. Sending one twice is harmless.
import { post, reason } from "./page.js";
import { isUnsaved, isUnsent } from "./sheet-store.js";

const RETRY_MILLISECONDS = 1000, TIMEOUT_MILLISECONDS = 20_000;
export const GONE = 410;
const REFUSED = [409, 422];

// A request that hangs must not hold up those behind it for good.
export const postInTime = (path, body) => Promise.race([
  post(path, body),
  new Promise((_, reject) => setTimeout(reject, TIMEOUT_MILLISECONDS, new DOMException("", "TimeoutError"))),
]);

// Fires "change" when `fault` changes, which says why the last attempt failed.
export class Outbox extends EventTarget {
  fault = null;
  #store;
  #project;
  #sending = false;

  constructor(store, project) {
    super();
    [this.#store, this.#project] = [store, project];
    store.addEventListener("change", () => this.fault || this.#sendAll(isUnsent));
    // A request outlives its page, so these need not wait for their turn or for the next visit.
    addEventListener("pagehide", () => store.all().filter(isUnsent).forEach(({ id }) => this.#send(id).catch(() => {})));
    setInterval(() => this.#sendAll(isUnsaved), RETRY_MILLISECONDS);
    this.#sendAll(isUnsaved);
  }

  async #sendAll(isDue) {
    if (this.#sending) return;
    this.#sending = true;
    let fault = null;
    for (const { id } of this.#store.all().filter(isDue)) await this.#send(id).catch((error) => (fault = reason(error)));
    this.#sending = false;
    if (fault === this.fault) return;
    this.fault = fault;
    this.dispatchEvent(new Event("change"));
  }

  async #send(id) {
    const sheet = this.#store.get(id);
    if (!sheet) return;
    const { confirmed, revision, verdicts } = sheet, isCurrent = () => this.#store.get(id)?.revision === revision;
    try {
      const { written, left } = await postInTime(`${this.#project}/sheets/${id}/${confirmed ? "confirm" : "undo"}`, { ...verdicts, revision });
      const refusal = confirmed ? undefined : sheet.reply.refusal;
      if (isCurrent()) this.#store.write("reply", id, { revision, written, left, refusal });
    } catch (error) {
      const gone = error.status === GONE || (!confirmed && REFUSED.includes(error.status));
      if (!gone && !REFUSED.includes(error.status)) throw error;
      if (!isCurrent()) return;
      this.#store.write("reply", id, { revision, written: true, left: {}, refusal: reason(error), gone });
      if (!gone) this.#store.revise(id);  // with its marks, so that the person can put it right
    }
  }
}
