// Find images by a text, and put the chosen ones at the front of the queue.
import { card, project } from "./cards.js";
import { byId, count, el, fill, get, on, post, reason, sliced } from "./page.js";

const chosen = () => [...byId("found").querySelectorAll("input:checked")].map((box) => +box.value);

function showChoice() {
  const n = chosen().length;
  Object.assign(byId("queue"), { textContent: `Queue ${count(n, "task")}`, disabled: !n });
}

const say = (text) => fill("search-note", [text]);
let newest = 0;

on("search", "submit", async ([field]) => {
  const number = ++newest;
  say("Searching… The first search takes a few seconds.");
  try {
    const { cards, n_searched } = await get(sliced(`${project.id}/search?${new URLSearchParams({ text: field.value })}`));
    if (number !== newest) return;
    fill("found", cards.map((each) => el("div", { class: "choice" }, card(each),
      el("input", { type: "checkbox", value: each.task, checked: "", "aria-label": `Queue task ${each.task}`, onchange: showChoice }))));
    say(`The best ${cards.length} of ${count(n_searched, "unlabelled image")}, even if none is a good match. Untick those that you do not want.`);
    byId("queue").hidden = !cards.length;
    showChoice();
  } catch (error) {
    say(reason(error));
  }
});

byId("queue").addEventListener("click", async () => {
  try {
    const { n_queued } = await post(`${project.id}/queue`, { tasks: chosen() });
    fill("found", []);
    byId("queue").hidden = true;
    byId("search").elements[0].focus({ preventScroll: true });
    say(`Queued ${count(n_queued, "task")}. ${n_queued === 1 ? "It comes" : "They come"} first in Label All Tasks, after any audit.`);
  } catch (error) {
    say(reason(error));
  }
});
