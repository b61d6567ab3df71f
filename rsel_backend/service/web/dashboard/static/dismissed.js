// Suspect labels that someone has said are right, each with an undo.
import { card, project } from "./cards.js";
import { byId, count, el, fill, get, post, reason } from "./page.js";

// The list moves up when a card leaves it. So a double click, or a key that is held, would press the next card's too.
export function cardButton(shown, { words, label, path, body, then }) {
  const onclick = ({ detail }) => detail > 1 || post(path, body).then(then, (error) => fill("suspects-note", [reason(error)]));
  shown.append(el("button", { class: "dismiss", "aria-label": label, onclick, onkeydown: (event) => event.repeat && event.key === "Enter" && event.preventDefault() }, words));
  return shown;
}

// `then` is called after an undo.
export async function drawDismissed(then) {
  const cards = await get(`${project.id}/dismissed`);
  byId("dismissed").hidden = !cards.length;
  fill("dismissed-count", [`${count(cards.length, "label")} marked as right`]);
  fill("dismissed-cards", cards.map((each) =>
    cardButton(card(each), { words: "Undo", label: `Undo for task ${each.task}`, path: `${project.id}/tasks/${each.task}/restore`, then })));
}
