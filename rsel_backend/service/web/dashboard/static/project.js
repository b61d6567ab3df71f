import { drawAccuracy } from "./accuracy.js";
import { drawAdvice } from "./buttons.js";
import { card, explain, group, project } from "./cards.js";
import { drawMap } from "./map.js";
import { byId, classColour, count, el, fill, get, number, swatch } from "./page.js";
import "./search.js";

const POLL_MILLISECONDS = 3000;
const ORIGINS = { labelled: "Labelled", accepted: "Accepted", prelabelled: "Pre-labelled" };
const GROUPS_AT_FIRST = 6;

const drawn = new Map();
function changed(part, ...values) {
  const text = JSON.stringify(values);
  return drawn.get(part) !== text && drawn.set(part, text);
}

function bar(counts, total) {
  return el("div", { class: "bar" },
    Object.keys(ORIGINS).map((origin) => el("span", { class: origin, style: `width: ${(100 * counts[origin]) / (total || 1)}%` })));
}

function drawHeader(summary) {
  document.title = `${summary.title} · rsel`;
  byId("title").textContent = summary.title || `Project ${summary.id}`;
  const { progress } = summary;
  fill("activity", [
    `${count(summary.n_tasks, "task")} · ${summary.round ? `round ${summary.round} · ` : ""}${summary.activity}`,
    progress && el("progress", { value: progress.done, max: progress.total }),
    progress && `${number(progress.done)} of ${number(progress.total)}`,
    summary.background && ` · behind that, ${summary.background}`,
  ]);
  byId("views").textContent = summary.views.length ? `In use: ${summary.views.join(", ")}.` : "";
  Object.assign(byId("studio"), { href: summary.studio, hidden: false });
}

function drawCounts({ totals, classes, n_tasks, left_out }) {
  const origins = Object.entries(ORIGINS);
  fill("totals", [
    el("div", { class: "figures" }, origins.map(([origin, name]) =>
      el("div", {}, el("strong", {}, number(totals[origin])), el("span", { class: `swatch ${origin}` }), name))),
    bar(totals, n_tasks),
  ]);
  const largest = Math.max(...classes.map((each) => each.labelled + each.accepted + each.prelabelled));
  fill("classes", [el("table", {},
    el("thead", {}, el("tr", {}, el("th", {}, classes.length > 1 ? `${number(classes.length)} classes` : "Class"), origins.map(([, name]) => el("th", {}, name)), el("td"))),
    el("tbody", {}, classes.map((each, code) => el("tr", {},
      el("th", { title: each.label }, swatch(classColour(code)), each.label),
      origins.map(([origin]) => el("td", { class: each[origin] ? "" : "muted" }, number(each[origin]))),
      el("td", {}, bar(each, largest))))))]);
  fill("left-out", Object.entries(left_out).map(([reason, n]) => `Not used: ${count(n, "task")} ${reason}. `));
}

function drawUnreadable({ failures, n_failures }) {
  byId("unreadable").hidden = !n_failures;
  fill("unreadable", [
    el("h2", {}, count(n_failures, "unreadable image")),
    el("ul", { class: "failures", tabindex: 0 }, failures.map((each) =>
      el("li", {}, project.link(each.task), ` ${each.image}: `, el("span", { class: "muted" }, each.reason)))),
    n_failures > failures.length && el("p", { class: "muted" }, "rsel status --json lists the rest."),
  ]);
}

// Long lists start folded, and an image that is not shown is not fetched.
function fillFolded(id, items, first, whenEmpty) {
  const more = el("button", { class: "more", onclick: () => fill(id, items) }, `Show all ${items.length}`);
  fill(id, items.length > first ? [items.slice(0, first), more] : items, whenEmpty);
}

async function drawBatch() {
  const picks = (await get(`${project.id}/batch`)).map(({ pick, size, members, start }, rank) => members
    ? group(`Pick ${rank + 1} stands for ${size ? count(size, "other image") : "itself alone"}`, [card(pick, { pick: true }), members.map((each) => card(each))])
    : group(`At ${start} s`, [card(pick)]));
  fillFolded("batch", picks, document.body.classList.contains("timelines") ? Infinity : GROUPS_AT_FIRST, "No batch is queued.");
}

async function drawFindings(summary) {
  const found = await get(`${project.id}/findings`);
  const naming = ([{ task }]) => el("a", { href: `../sheets/${project.id}?purpose=group&member=${task}` }, "Give them a class");
  const groups = (listed, named) => listed.map(({ size, cards, marked }) =>
    group([count(size, "image") + (marked ? " that people found no class for" : ""), named && " · ", named && naming(cards)], cards.map((each) => card(each))));
  const none = summary.totals.labelled ? "None found." : "This needs some labels first.";
  fillFolded("novel", groups(found.novel, true), 3, none);
  fillFolded("suspects", found.suspects.map((each) => card(each, { note: `→ ${each.likelier}?` })), 12, none);
  byId("settle").hidden = !found.suspects.length;
  fillFolded("duplicates", groups(found.duplicates), GROUPS_AT_FIRST, "None found.");
  byId("duplicates-note").textContent = found.n_duplicates > found.duplicates.length
    ? `The largest ${found.duplicates.length} of ${number(found.n_duplicates)} groups of images that are all but the same.`
    : "Images that are all but the same.";
}

function showError(message) {
  Object.assign(byId("error"), { textContent: message ?? "", hidden: !message });
}

function showFailure(error) {
  drawn.clear();
  showError(error instanceof TypeError ? "The backend does not answer. This page will go on when it is back." : error.message);
}

let slowParts = null;

async function refresh() {
  const summary = await get(`${project.id}/summary`);
  project.studio = summary.studio;
  byId("content").hidden = false;
  document.body.classList.toggle("timelines", summary.timelines);
  byId("batch").classList.toggle("loose", summary.timelines);
  showError(summary.error);
  drawHeader(summary);
  if (changed("advice", summary.advice, summary.audits, summary.overall_risk, summary.n_classless,
    summary.plan, summary.outlooks, summary.sheets, summary.totals, summary.n_ties)) drawAdvice(summary);
  if (changed("counts", summary.classes, summary.n_tasks, summary.left_out)) drawCounts(summary);
  if (changed("unreadable", summary.failures)) drawUnreadable(summary);
  if (changed("accuracy", summary.rounds, summary.audits)) drawAccuracy(summary);
  if (!slowParts && changed("round", summary.round, summary.totals.accepted, summary.classes.length, summary.audits.map((each) => each.state))) {
    slowParts = drawBatch().then(drawMap).then(() => drawFindings(summary)).catch(showFailure).finally(() => (slowParts = null));
  }
}

byId("lookup").addEventListener("submit", (event) => {
  event.preventDefault();
  explain(event.target.elements[0].value);
});
for (const id of ["batch", "novel", "suspects", "duplicates"]) fill(id, [], "Looking…");

addEventListener("changed", () => refresh().catch(showFailure));
for (;;) {
  if (!document.hidden) await refresh().catch(showFailure);
  await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
}
