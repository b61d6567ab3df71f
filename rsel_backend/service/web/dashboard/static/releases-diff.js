// The difference between two releases, with a picture of each image that differs.
import { byId, count, el, fill, framed, get, number, picture } from "./page.js";

const FIRST_CARDS = 20, MOST_CARDS = 1000;
const TITLES = {
  added: "Added", removed: "Removed", relabelled: "Relabelled", moved: "Moved between splits", renamed: "Renamed", modified: "Same task, modified file",
};
const form = byId("between");
// How many cards of each list are shown, and the last request, since an earlier one may answer after it.
let shown = {}, nRequests = 0;

function card(project, release, side, ...caption) {
  const source = `${project}/releases/${release}`;
  return el("figure", { class: "card" },
    el("a", { class: "picture", href: picture(source, side, true), target: "_blank", title: "Show it large" },
      framed(el("img", { src: picture(source, side), alt: `Task ${side.task}`, loading: "lazy" }), side.drawn)),
    el("figcaption", {}, caption, el("span", { class: "muted", title: side.path }, side.path || `Task ${side.task}`)));
}

function changeCard(project, [first, second], name, { before, after }) {
  const label = (side) => el("span", { class: "person", title: side.label }, side.label);
  const change = (old, now) => el("span", { class: "wraps" }, el("s", {}, old), " → ", el("strong", {}, now));
  if (!before || !after) return card(project, after ? second : first, after ?? before, label(after ?? before));
  // Boxes and pixels can differ where the words do not, so both pictures are shown.
  if (name === "modified" || (name === "relabelled" && (before.drawn.length || after.drawn.length))) {
    return el("div", { class: "pair" }, [[first, before], [second, after]].map(([release, side]) =>
      card(project, release, side, el("span", {}, `Release ${release}`), label(side))));
  }
  if (name === "relabelled") return card(project, second, after, change(before.label, after.label));
  if (name === "moved") return card(project, second, after, change(before.split || "no split", after.split || "no split"));
  return card(project, second, after, label(after), el("span", { title: before.path }, el("s", {}, before.path)));
}

async function draw(project, onError) {
  const pair = [form.elements.first.value, form.elements.second.value], mine = ++nRequests;
  const most = Math.max(FIRST_CARDS, ...Object.values(shown));
  const groups = await get(`${project}/releases/diff?first=${pair[0]}&second=${pair[1]}&most=${most}`).catch(onError);
  if (!groups || mine !== nRequests) return;
  const listed = Object.entries(groups).filter(([name, { n }]) => n || name !== "modified");
  fill("counts", listed.map(([name, { n }]) => el("div", {}, el("strong", {}, number(n)), TITLES[name])));
  fill("changes", listed.filter(([, { n }]) => n).map(([name, { n, n_hidden, cards }]) => {
    const own = cards.slice(0, shown[name] ?? FIRST_CARDS), nMore = n - n_hidden - own.length;
    const showMore = () => {
      shown[name] = Math.min(5 * own.length, MOST_CARDS);
      draw(project, onError);
    };
    return el("div", { class: "group", id: name }, el("h3", {}, `${TITLES[name]} (${number(n)})`),
      el("div", { class: "cards" }, own.map((each) => changeCard(project, pair, name, each))),
      nMore > 0 && el("p", { class: "muted" }, `${number(nMore)} more. `, own.length < MOST_CARDS
        ? el("button", { onclick: showMore }, "Show more") : ["They are all listed by ", el("code", {}, "rsel diff --json"), "."]),
      n_hidden && el("p", { class: "muted" }, `Not shown: ${count(n_hidden, "image")} waiting for a blind look.`));
  }), "Their images, labels and splits are the same.");
}

// Compares the last two releases, and again whenever there is a new one. `numbers` has the newest first.
export function offerDiff(project, numbers, onError) {
  byId("diff").hidden = numbers.length < 2;
  if (numbers.length < 2 || form.elements.first.length === numbers.length) return;
  for (const [name, chosen] of [["first", numbers[1]], ["second", numbers[0]]]) {
    form.elements[name].replaceChildren(...numbers.map((each) => new Option(each, each, false, each === chosen)));
  }
  form.onchange = () => {
    shown = {};
    draw(project, onError);
  };
  form.onchange();
}
