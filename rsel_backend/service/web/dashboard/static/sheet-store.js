// One person's sheets of one project, kept in the browser so that they outlive the page. All tabs share them.
//
// Each sheet has several parts under keys of their own. The person's actions write "sheet", "marks" and "dismissed",
// and the backend's replies write "reply". So a reply that reaches another tab can never overwrite a new mark.
const PARTS = ["sheet", "marks", "reply", "dismissed"];
const NO_MARKS = { given: {}, selected: [], groupClass: null, earlier: [] };
const NO_REPLY = { revision: 0, written: true, left: {} };
export const MOST_CONFIRMED = 50;

export const isMarked = ({ marks }) => !!(Object.keys(marks.given).length || marks.selected.length || marks.groupClass);
export const isOpen = (sheet) => !sheet.confirmed && !sheet.reply.gone;
export const isUnsent = (sheet) => sheet.reply.revision < sheet.revision && !sheet.reply.gone;
export const isUnsaved = (sheet) => isUnsent(sheet) || !sheet.reply.written;

// Fires "change" whenever this tab or another changes anything.
export class SheetStore extends EventTarget {
  #prefix;

  constructor(project, person) {
    super();
    this.#prefix = `rsel ${project} ${person} `;
    addEventListener("storage", ({ key }) => (key === null || key.startsWith(this.#prefix)) && this.#changed());
  }

  // Open sheets come in the order to show them, and confirmed ones in the order of their confirmation.
  all() {
    const start = `${this.#prefix}sheet `, keys = Object.keys(localStorage).filter((key) => key.startsWith(start));
    return keys.map((key) => this.get(key.slice(start.length))).filter(Boolean).sort((one, other) => one.place - other.place);
  }

  get(id) {
    const [sheet, marks, reply, dismissed] = PARTS.map((part) => this.#read(part, id));
    return sheet && { ...sheet, marks: marks ?? structuredClone(NO_MARKS), reply: reply ?? NO_REPLY, dismissed };
  }

  // `source` is the end of the address of the page that shows it.
  add(fetched, source) {
    this.write("sheet", fetched.id, { ...fetched, source, confirmed: false, revision: 0, at: Date.now(), place: this.#places().last });
  }

  // With `verdicts` the sheet is confirmed, and with none it is open again and first in line, and remembers its last ones.
  revise(id, verdicts = null) {
    const sheet = this.#read("sheet", id), { first, last } = this.#places();
    this.write("sheet", id, {
      ...sheet, verdicts: verdicts ?? sheet.verdicts, confirmed: !!verdicts, revision: sheet.revision + 1, at: Date.now(), place: verdicts ? last : first,
    });
  }

  write(part, id, value) {
    try {
      localStorage.setItem(this.#key(part, id), JSON.stringify(value));
    } catch {
      const oldest = this.all().find((each) => each.confirmed && !isUnsaved(each) && each.id !== id);
      if (!oldest) throw new Error("this browser has no room to keep the sheet. Allow this site to store data, or free some space");
      this.remove(oldest.id);
      return this.write(part, id, value);
    }
    this.#changed();
  }

  remove(id) {
    for (const part of PARTS) localStorage.removeItem(this.#key(part, id));
    this.#changed();
  }

  #places() {
    const places = this.all().map((each) => each.place);
    return { first: Math.min(0, ...places) - 1, last: Math.max(0, ...places) + 1 };
  }

  #key = (part, id) => `${this.#prefix}${part} ${id}`;
  #read = (part, id) => JSON.parse(localStorage.getItem(this.#key(part, id)));
  // Later, so that a listener never sees half of an action.
  #changed = () => queueMicrotask(() => this.dispatchEvent(new Event("change")));
}
