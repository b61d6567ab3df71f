// Keeps a page supplied: the sheet to show and the next one, their holds, and what has become of their images.
import { post } from "./page.js";
import { newsOf } from "./sheet-notices.js";
import { GONE, postInTime } from "./sheet-outbox.js";
import { isMarked, isOpen, isUnsaved, MOST_CONFIRMED } from "./sheet-store.js";

const POLL_MILLISECONDS = 3000, N_OPEN = 2;
const IDLE_MILLISECONDS = 120_000;  // after this long with no input, the page stops renewing its holds
const STALE_MILLISECONDS = 900_000, UNDO_MILLISECONDS = 12 * 3_600_000;

// Fires "change" when `fault`, `exhausted` or `standings` may have changed.
export class Supply extends EventTarget {
  fault = null;  // why the last sheet could not be dealt
  exhausted = false;
  standings = new Map();  // by sheet, the images that it must leave and the classes that it can give
  // Names this page, so that it can give up its holds when it closes.
  #reader = crypto.getRandomValues(new Uint32Array(2)).join("-");
  #dealt = new Set();
  #activeAt = Date.now();
  #dealing = false;
  #holding = false;

  // `wanted` is the purpose, the tasks of a group, and whose page this is.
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
    if (this.#dealing) return;
    this.#dealing = true;
    try {
      while (this.open().length < N_OPEN && (await this.#deal()));
      this.fault = null;
    } catch (error) {
      this.fault = error;
    }
    this.#dealing = false;
    this.dispatchEvent(new Event("change"));
  }

  #poll() {
    if (document.hidden) return;
    this.#hold();
    if (!this.open().length) this.refill();
  }

  async #deal() {
    for (const each of this.own()) if (isOpen(each) || isUnsaved(each)) this.#dealt.add(each.id);
    const dealt = await postInTime(`${this.project}/sheets`, { ...this.wanted, reader: this.#reader, besides: [...this.#dealt].slice(-500) });
    this.exhausted = !dealt;
    // Another tab may have been dealt the same images meanwhile.
    const shown = new Set(this.open().flatMap((each) => each.tiles.map((tile) => tile.task)));
    if (!dealt || dealt.tiles.some((tile) => shown.has(tile.task))) return false;
    this.#dealt.add(dealt.id);
    this.store.add(dealt, this.source);
    this.#forgetOld();
    return true;
  }

  async #hold() {
    if (this.#holding) return;
    this.#holding = true;
    const reader = Date.now() - this.#activeAt < IDLE_MILLISECONDS ? this.#reader : null;
    await Promise.allSettled(this.open().map(({ id }) => postInTime(`${this.project}/sheets/${id}/hold`, { reader }).then(
      (standing) => this.#heed(id, standing),
      (error) => error.status === GONE && this.#lose(id),
    )));
    this.#holding = false;
    this.dispatchEvent(new Event("change"));
  }

  #heed(id, standing) {
    const sheet = this.store.get(id);
    if (sheet?.revision !== standing.revision) return;
    this.standings.set(id, standing);
    if (!isMarked(sheet) && !sheet.revision && sheet.tiles.every((tile) => tile.task in standing.left)) this.store.remove(id);
  }

  #lose(id) {
    const sheet = this.store.get(id), refusal = "The backend no longer has it, so its marks could not be kept.";
    if (sheet && isMarked(sheet)) this.store.write("reply", id, { ...sheet.reply, written: true, refusal, gone: true });
    else this.store.remove(id);
  }

  // A sheet with no marks is dealt afresh once it is old, and at once if it should match a list on the dashboard.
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
