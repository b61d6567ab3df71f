// The current batch, and the lists of images that a lead may want to look into.
import { card, group, project } from "./cards.js";
import { byId, count, el, fill, get, number, post, reason, sliced, where } from "./page.js";

const GROUPS_AT_FIRST = 6, CARDS_AT_FIRST = 12, QUEUED_OF_GROUP = 5;
const unfolded = new Set();
let picks = [], found = null, hasLabels = false;

// Long lists start folded, and stay open once opened. An image that is not shown is not fetched.
function folded(keys, items, first, draw) {
  if (items.length <= first || keys.some((key) => unfolded.has(key))) return items.map(draw);
  const unfold = () => { unfolded.add(keys[0]); showBatch(); showFindings(); };
  return [...items.slice(0, first).map(draw), el("button", { class: "more", onclick: unfold }, `Show all ${number(items.length)}`)];
}

function showBatch() {
  const draw = ({ pick, size, members, start }, rank) => members
    ? group(`Pick ${rank + 1} represents ${size ? count(size, "other image") : "only itself"}`, [card(pick, { pick: true }), members.map((each) => card(each))])
    : group(`At ${start} s`, [card(pick)]);
  fill("batch", folded(["batch"], picks, picks[0]?.members ? GROUPS_AT_FIRST : Infinity, draw), where.length ? "No pick is in this slice." : "No batch is queued.");
}

const queueing = (cards) => el("button", {
  onclick: ({ target }) => post(`${project.id}/queue`, { tasks: [...new Set(cards.map(({ task }) => task))].slice(0, QUEUED_OF_GROUP) })
    .then(({ n_queued }) => `Queued ${count(n_queued, "image")}`, reason).then((text) => Object.assign(target, { textContent: text, disabled: true })),
}, "Queue a few");

const groupOf = (list) => ({ size, cards, marked, split }) => group([
  count(size, cards[0].spot ? "region" : "image") + (marked ? " that people found no class for" : ""),
  split && list === "duplicates" && el("span", { class: "failed" }, ", labelled differently"),
  cards.length < size && `, of which ${number(cards.length)} are listed`,
  list === "novel" && " · ",
  list === "novel" && (cards[0].spot || cards[0].drawn?.length ? queueing(cards)
    // A sheet asks about one tag or box, so it cannot replace a whole label of those.
    : document.body.classList.contains("multi-label") ? "Open each in Label Studio"
    : el("a", { href: `../sheets/${project.id}?purpose=group#tasks=${cards.map(({ task }) => task)}` }, `Give ${size === 1 ? "it" : "them"} a class`)),
], folded(cards.map(({ task }) => `${list} ${task}`), cards, CARDS_AT_FIRST, (each) => card(each)));

// A card with a button that dismisses its suspect label, or restores it. The list moves up when a card leaves it,
// so a double click or a key that is held down would press the next card's button too.
function withButton(shown, task, action, words, label, body) {
  const send = () => post(`${project.id}/tasks/${task}/${action}`, body).then(() => drawFindings(hasLabels), (error) => fill("suspects-note", [reason(error)]));
  const onkeydown = (event) => event.repeat && event.key === "Enter" && event.preventDefault();
  shown.append(el("button", { class: "dismiss", "aria-label": label, onclick: ({ detail }) => detail > 1 || send(), onkeydown }, words));
  return shown;
}

const suspect = (each) =>
  withButton(card(each, { note: `→ ${each.likelier}?` }), each.task, "dismiss", "It is right", `Task ${each.task} is right`, { label: each.label });

function showFindings() {
  if (!found) return;
  const none = hasLabels ? "None found." : "This needs some labels first.";
  fill("novel", folded(["novel"], found.novel, 3, groupOf("novel")), none);
  fill("suspects", folded(["suspects"], found.suspects, CARDS_AT_FIRST, suspect), none);
  fill("suspects-note", [found.n_suspects > found.suspects.length && `These are the first ${found.suspects.length} of ${number(found.n_suspects)}.`]);
  byId("settle").hidden = !found.suspects.length;
  fill("duplicates", folded(["duplicates"], found.duplicates, GROUPS_AT_FIRST, groupOf("duplicates")), "None found.");
  fill("duplicates-note", [
    "Images that are nearly identical. ",
    !found.merged ? "Merging is off, so each counts on its own."
      : found.shared ? "Each group is picked once. It shares a label only when your labels show that near-copies agree." : "Each group is picked once.",
    found.n_duplicates > found.duplicates.length && ` These are ${found.duplicates.length} of ${number(found.n_duplicates)} groups.`,
  ]);
}

export async function drawBatch() {
  picks = await get(sliced(`${project.id}/batch`));
  showBatch();
}

export async function drawFindings(labelled) {
  [found, hasLabels] = [await get(sliced(`${project.id}/findings`)), labelled];
  showFindings();
  const dismissed = await get(`${project.id}/dismissed`);
  byId("dismissed").hidden = !dismissed.length;
  fill("dismissed-count", [`${count(dismissed.length, "label")} marked as right`]);
  fill("dismissed-cards", dismissed.map((each) => withButton(card(each), each.task, "restore", "Undo", `Undo for task ${each.task}`)));
}

for (const id of ["batch", "novel", "suspects", "duplicates"]) fill(id, [], "Looking…");
