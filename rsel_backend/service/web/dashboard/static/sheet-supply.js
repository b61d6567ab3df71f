// Fetches the sheet to show and the next one, renews their holds, and learns which of their images have changed elsewhere.
import { post } from "./page.js";
import { newsOf } from "./sheet-notices.js";
import { GONE, postInTime } from "./sheet-outbox.js";
import { isMarked, isOpen, isUnsaved, MOST_CONFIRMED } from "./sheet-store.js";

const POLL_MILLISECONDS = 3000, N_OPEN = 2;
const IDLE_MILLISECONDS = 120_000;  // after this long with no input, the page stops renewing its holds
const STALE_MILLISECONDS = 900_000, UNDO_MILLISECONDS = 12 * 3_600_000;

// Fires "change" when `fault`, `exhausted` or `states` may have changed.
export class Supply extends EventTarget {
  fault = null;  // why the last sheet could not be fetched
  exhausted = false;
  states = new Map();  // by sheet, the images that it must leave and the classes that it can give
  // Names this page, so that it can give up its holds when it closes.
  #reader = crypto.getRandomValues(new Uint32Array(2)).join("-");
  #received = new Set();
  #activeAt = Date.now();
  #fetching = false;
  #holding = false;

  // `wanted` goes into each request for a sheet. It has the purpose, the filter, the tasks of a group, and the person's id.
  constructor(store, project, source, wanted) {
    super();
    Object.assign(this, { store, project, source, wanted });
    this.#prune();
    for (const name of ["keydown", "pointerdown", "pointermove", "wheel"]) addEventListener(name, () => (this.#activeAt = Date.now()), { passive: true });
    document.addEventListener("visibilitychange", () => {
      if (!document.hidden) this.#activeAt = Date.now();
      this.#poll();
    });
    // A sheet with marks keeps its hold, since the person is likely to come back.
    addEventListener("pagehide", () => post(`${project}/sheets/release`, {
      reader: this.#reader, keep: store.all().filter((each) => isUnsaved(each) || (isOpen(each) && isMarked(each))).map((each) => each.id),
    }).catch(() => {}));
    setInterval(() => this.#poll(), POLL_MILLISECONDS);
    this.#hold().then(() => this.refill());
  }

  own = () => this.store.all().filter((each) => each.source === this.source);
  open = () => this.own().filter(isOpen);
  confirmed = () => this.own().filter((each) => each.confirmed && !each.reply.gone);

  async refill() {
    if (this.#fetching) return;
    this.#fetching = true;
    try {
      while (this.open().length < N_OPEN && (await this.#fetchSheet()));
      this.fault = null;
    } catch (error) {
      this.fault = error;
    }
    this.#fetching = false;
    this.dispatchEvent(new Event("change"));
  }

  #poll() {
    if (document.hidden) return;
    this.#hold();
    if (!this.open().length) this.refill();
  }

  async #fetchSheet() {
    for (const each of this.own()) if (isOpen(each) || isUnsaved(each)) this.#received.add(each.id);
    const fetched = await postInTime(`${this.project}/sheets`, { ...this.wanted, reader: this.#reader, besides: [...this.#received].slice(-500) });
    this.exhausted = !fetched;
    // Another tab may have been given the same images meanwhile.
    const shown = new Set(this.open().flatMap((each) => each.tiles.map((tile) => tile.task)));
    if (!fetched || fetched.tiles.some((tile) => shown.has(tile.task))) return false;
    this.#received.add(fetched.id);
    this.store.add(fetched, this.source);
    this.#forgetOld();
    return true;
  }

  async #hold() {
    if (this.#holding) return;
    this.#holding = true;
    const reader = Date.now() - this.#activeAt < IDLE_MILLISECONDS ? this.#reader : null;
    await Promise.allSettled(this.open().map(({ id }) => postInTime(`${this.project}/sheets/${id}/hold`, { reader }).then(
      (latest) => this.#noteState(id, latest),
      (error) => error.status === GONE && this.#lose(id),
    )));
    this.#holding = false;
    this.dispatchEvent(new Event("change"));
  }

  #noteState(id, latest) {
    const sheet = this.store.get(id);
    if (sheet?.revision !== latest.revision) return;
    this.states.set(id, latest);
    if (!isMarked(sheet) && !sheet.revision && sheet.tiles.every((tile) => tile.task in latest.left)) this.store.remove(id);
  }

  #lose(id) {
    const sheet = this.store.get(id), refusal = "The backend no longer has it, so its marks could not be kept.";
    if (sheet && isMarked(sheet)) this.store.write("reply", id, { ...sheet.reply, written: true, refusal, gone: true });
    else this.store.remove(id);
  }

  // A sheet with no marks is replaced once it is old, and at once if it should match a list on the dashboard.
  #prune() {
    for (const each of this.store.all().filter((sheet) => isOpen(sheet) && !isMarked(sheet) && !isUnsaved(sheet))) {
      const isListed = each.source === this.source && this.wanted.purpose !== "prelabels" && !each.revision;
      if (isListed || Date.now() - each.at > STALE_MILLISECONDS) this.store.remove(each.id);
    }
    this.#forgetOld();
  }

  #forgetOld() {
    this.store.all().filter((each) => !isOpen(each)).reverse().forEach((each, place) => {
      const isOld = place >= MOST_CONFIRMED || Date.now() - each.at > UNDO_MILLISECONDS;
      if (isOld && !isUnsaved(each) && !newsOf(each).length) this.store.remove(each.id);
    });
  }
}
