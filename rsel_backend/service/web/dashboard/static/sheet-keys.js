// The keyboard of a sheet. `does` has an action for each key.
import { byId } from "./page.js";

export const KEYED_CLASSES = 9;

export function listenToKeys(does) {
  addEventListener("keydown", (event) => {
    const { key, target } = event, withControl = event.ctrlKey || event.metaKey;
    // A key that is held down must not go on to press whatever comes next.
    if (key === "Enter" && event.repeat) return event.preventDefault();
    if (event.altKey || (withControl && key !== "z") || document.querySelector("dialog[open]:not(#zoom)")) return;
    if (target.matches("input, select")) return key === "Escape" && does.move(0);
    if (["Enter", " "].includes(key) && target.matches("a, footer button, form button")) return;
    const across = getComputedStyle(byId("tiles")).gridTemplateColumns.split(" ").length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[key];
    const work = step ? () => does.move(step) : /^[1-9]$/.test(key) ? () => does.giveNth(key - 1) : withControl ? does.undo : {
      " ": does.toggle, q: does.setAside, n: does.giveNone, u: does.undo, z: does.zoom, "/": does.type, enter: does.enter,
    }[key.toLowerCase()];
    if (!work) return;
    event.preventDefault();
    if (step || !event.repeat) work();
  });
  // Or the button in focus would take the space as a click too.
  addEventListener("keyup", (event) => event.key === " " && event.target.matches(".picture") && event.preventDefault());
}
