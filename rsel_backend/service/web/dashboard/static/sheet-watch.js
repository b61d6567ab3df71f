// Which images of a sheet the person has had a chance to see. No other may be saved.
const SEEN_MILLISECONDS = 1000, TICK_MILLISECONDS = 100, RETRY_MILLISECONDS = 3000;
// An image that takes longer is left out, so that it does not hold up the sheet.
const LOAD_MILLISECONDS = 10_000;
const LEAST_SHARE_IN_VIEW = 0.85;

export class Watch {
  #frame;
  #entries = [];

  // `frame` is the element that scrolls. `onChange` is called when the state of any image has changed.
  constructor(frame, onChange) {
    this.#frame = frame;
    let last = "";
    // Ticks are counted, not the clock's time, which also runs while the computer sleeps or the page is frozen.
    setInterval(() => {
      if (!document.hidden) this.#tick();
      if (last !== (last = this.#entries.map((_, place) => this.state(place)).join())) onChange();
    }, TICK_MILLISECONDS);
  }

  start(images) {
    this.#entries = images.map((image) => ({ image, shownFor: 0, waited: 0, failedFor: null }));
  }

  // "seen", "showing" (but not yet for long enough), "outside" (the frame), "loading" or "failed".
  state(place) {
    const { image, shownFor, waited, failedFor } = this.#entries[place];
    if (shownFor >= SEEN_MILLISECONDS) return "seen";
    if (!isLoaded(image)) return failedFor !== null || waited >= LOAD_MILLISECONDS ? "failed" : "loading";
    return this.#isInView(image) ? "showing" : "outside";
  }

  #tick() {
    const covered = !!document.querySelector("dialog[open]");
    for (const entry of this.#entries) {
      const { image } = entry;
      if (isLoaded(image)) {
        if (!covered && entry.shownFor < SEEN_MILLISECONDS && this.#isInView(image)) entry.shownFor += TICK_MILLISECONDS;
      } else if (!image.complete) {
        entry.waited += TICK_MILLISECONDS;
      } else if ((entry.failedFor += TICK_MILLISECONDS) >= RETRY_MILLISECONDS) {
        entry.failedFor = 0;
        image.setAttribute("src", image.src);  // which fetches it again
      }
    }
  }

  #isInView(image) {
    const own = image.getBoundingClientRect(), frame = this.#frame.getBoundingClientRect();
    const height = Math.min(own.bottom, frame.bottom) - Math.max(own.top, frame.top);
    return height > 0 && height >= LEAST_SHARE_IN_VIEW * Math.min(own.height, frame.height);
  }
}

const isLoaded = (image) => image.complete && image.naturalWidth > 0;
