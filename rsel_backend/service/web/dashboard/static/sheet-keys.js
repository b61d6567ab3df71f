// The keyboard of a sheet. `actions` has an action for each key.
import { byId } from "./page.js";

export const KEYED_CLASSES = 9;

export function listenToKeys(actions) {
  addEventListener("keydown", (event) => {
    const { key, target } = event, withControl = event.ctrlKey || event.metaKey;
    // A key that is held down must not go on to press whatever comes next.
    if (key === "Enter" && event.repeat) return event.preventDefault();
    if (event.altKey || (withControl && key !== "z") || document.querySelector("dialog[open]:not(#zoom)")) return;
    if (target.matches("input, select")) return key === "Escape" && actions.move(0);
    if (["Enter", " "].includes(key) && target.matches("a, footer button, form button, .answers button, #reviewer button, #class-examples button")) return;
    const across = getComputedStyle(byId("tiles")).gridTemplateColumns.split(" ").length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[key];
    const work = step ? () => actions.move(step) : /^[1-9]$/.test(key) ? () => actions.giveNth(key - 1) : withControl ? actions.undo : {
      " ": actions.toggle, q: actions.setAside, n: actions.giveNone, u: actions.undo, z: actions.zoom, "/": actions.type, enter: actions.enter,
    }[key.toLowerCase()];
    if (!work) return;
    event.preventDefault();
    if (step || !event.repeat) work();
  });
  // Otherwise the button in focus would take the space as a click too.
  addEventListener("keyup", (event) => event.key === " " && event.target.matches(".picture") && event.preventDefault());
}
