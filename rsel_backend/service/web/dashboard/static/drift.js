// The alerts that are raised when arrivals differ from what was proven.
import { card, project } from "./cards.js";
import { addClass } from "./classes.js";
import { byId, count, el, fill, get, number, percent, post, reason } from "./page.js";

const CARDS_AT_FIRST = 12;
const unfolded = new Set();
let found = null, noun = "class";

const say = (text) => fill("drift-note", [text]);
const dismiss = (alert) => post(`${project.id}/drift/${alert.number}/dismiss`).then(() => drawDrift(noun), (error) => say(reason(error)));

async function add(event) {
  event.preventDefault();
  const field = event.target.elements.name;
  try {
    const name = await addClass(project.id, field.value, noun);
    if (name === null) return;
    field.value = "";
    say(`The project has the ${noun} ${name}. Reload Label Studio to see it.`);
  } catch (error) {
    say(reason(error));
  }
}

function drawAlert(alert) {
  const { cards, queued } = alert, isOpen = unfolded.has(alert.number) || cards.length <= CARDS_AT_FIRST;
  const unfold = () => { unfolded.add(alert.number); show(); };
  const mayBeClass = alert.cause !== "camera" && !alert.is_past;
  // A sheet asks about one tag or box, so it cannot replace a whole label of those.
  const hasSheet = mayBeClass && cards.length > 0 && !document.body.matches(".multi-label, .timelines");
  return el("div", { class: "alert", "data-number": alert.number },
    el("h3", {}, alert.summary),
    el("p", {}, alert.advice, queued.length > 0 && ` The queue starts with ${count(queued.length, "representative")}, outlined below.`),
    el("div", { class: "cards" }, (isOpen ? cards : cards.slice(0, CARDS_AT_FIRST)).map((each) => card(each, { pick: queued.includes(each.task) }))),
    el("div", { class: "row" },
      !isOpen && el("button", { onclick: unfold }, `Show all ${number(cards.length)}`),
      mayBeClass && el("form", { class: "row", onsubmit: add },
        el("input", { name: "name", required: "", maxlength: 200, pattern: ".*\\S.*", placeholder: `Name of a new ${noun}`, "aria-label": `Name of the ${noun} that these need` }),
        el("button", {}, `Add this ${noun}`)),
      hasSheet && el("a", { class: "button", href: `../sheets/${project.id}?purpose=group#tasks=${cards.map(({ task }) => task)}` }, "Label them on a sheet"),
      el("button", { onclick: () => dismiss(alert) }, "Dismiss")));
}

function show() {
  byId("drift").hidden = !found.alerts.length;
  byId("drift").classList.toggle("past", found.alerts.every((each) => each.is_past));
  fill("drift-rate", [`If nothing has changed, the chance of a false alarm between two releases is at most ${percent(found.false_alarm_rate)}.`]);
  // A redraw must not take away a name that somebody is typing.
  const fieldOf = (n) => document.querySelector(`#alerts [data-number="${n}"] input`);
  const typed = found.alerts.map((each) => [each.number, fieldOf(each.number)?.value]).filter(([, text]) => text);
  fill("alerts", found.alerts.map(drawAlert));
  for (const [n, text] of typed) if (fieldOf(n)) fieldOf(n).value = text;
}

export async function drawDrift(classNoun) {
  [found, noun] = [await get(`${project.id}/drift`), classNoun];
  show();
}
