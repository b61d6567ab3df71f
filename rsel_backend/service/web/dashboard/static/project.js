// The dashboard of one project. It polls the summary, and redraws the parts that have changed.
import { drawAccuracy } from "./accuracy.js";
import { drawAdvice } from "./buttons.js";
import { explain, project } from "./cards.js";
import { drawDrift } from "./drift.js";
import { drawBatch, drawFindings } from "./findings.js";
import "./links.js";
import { drawMap } from "./map.js";
import { byId, classColour, count, el, fill, get, isUnreachable, measuredCell, number, on, percent, progressBar, reason, sentence, showText, sleep, sliced, swatch, table, taskLink } from "./page.js";
import "./search.js";
import { openStore } from "./sheet-notices.js";
import { drawSlices } from "./slices.js";

const POLL_MILLISECONDS = 3000, PATIENCE_MILLISECONDS = 20000;
const ORIGINS = { labelled: "Labelled", accepted: "Accepted", prelabelled: "Pre-labelled" };
// A larger map is drawn once a round, and not for every label.
const SMALL_MAP = 20000;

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
    `${summary.n_tasks || !summary.loading ? `${count(summary.n_tasks, "task")} · ` : ""}${summary.round ? `round ${summary.round} · ` : ""}${summary.activity}`,
    progress && progressBar(progress),
    progress && `${number(progress.done)} of ${number(progress.total)}`,
    summary.background && ` · in the background: ${summary.background}`,
  ]);
  byId("views").textContent = summary.views?.length ? `The pre-labels are based on: ${summary.views.join(", ")}.` : "";
  Object.assign(byId("studio"), { href: summary.studio, hidden: false });
}

const origins = Object.entries(ORIGINS);

function drawTotals({ totals, n_tasks }) {
  fill("totals", [
    el("div", { class: "figures" }, origins.map(([origin, name]) =>
      el("div", {}, el("strong", {}, number(totals[origin])), el("span", { class: `swatch ${origin}` }), name))),
    bar(totals, n_tasks),
  ]);
}

function drawCounts({ classes, left_out, wording }) {
  const largest = Math.max(...classes.map((each) => each.labelled + each.accepted + each.prelabelled));
  const heading = classes.length > 1 ? `${number(classes.length)} ${wording.plural}` : sentence(wording.noun).slice(0, -1);
  fill("classes", [table([heading, ...Object.values(ORIGINS), ""], classes.map((each, code) => [
    el("th", { title: each.label }, swatch(classColour(code)), each.label),
    origins.map(([origin]) => el("td", { class: each[origin] ? "" : "muted" }, number(each[origin]))),
    el("td", {}, bar(each, largest)),
  ]))]);
  const unused = Object.entries(left_out).map(([why, n]) => `${count(n, "task")} ${why}`);
  fill("left-out", [unused.length && `Not used: ${unused.join("; ")}.`]);
}

function drawClassScores({ class_scores: scores, wording }) {
  const adding = byId("new-class");
  document.body.classList.toggle("multi-label", scores.length > 0);
  byId("by-class").hidden = !scores.length;
  const noun = sentence(wording.noun).slice(0, -1);
  byId("by-class").querySelector("h2").textContent = `${noun} by ${wording.noun}`;
  byId("by-class").querySelector("p").textContent = `${wording.skills} The 95% intervals are in brackets.`;
  byId("map-colours").textContent = `An image has the colour of its rarest ${wording.noun}.`;
  byId("novel-note").textContent = wording.novel;
  byId("novel").parentElement.hidden = !wording.novel;
  adding.elements.name.placeholder = adding.elements.name.ariaLabel = `New ${wording.noun}`;
  adding.querySelector("button").textContent = `Add ${wording.noun}`;
  fill("class-scores", [table([noun, "Precision", "Recall", "Threshold", "Right on picks", "Advice"], scores.map((each) => [
    el("th", { title: each.label }, each.label),
    [each.precision, each.recall].map(measuredCell),
    el("td", {}, each.threshold === null ? "–" : percent(each.threshold)),
    measuredCell(each.on_picks),
    el("td", { class: "muted" }, each.advice),
  ]))]);
}

function drawDetector({ detector }) {
  byId("detector").hidden = !detector;
  fill("detector", [el("strong", {}, sentence(detector ?? "")), " Pre-labels change once it has been trained and has drawn the objects. Labelling can go on meanwhile."]);
}

function drawUnreadable({ failures, n_failures }) {
  byId("unreadable").hidden = !n_failures;
  fill("unreadable", [
    el("h2", {}, count(n_failures, "unreadable image")),
    el("ul", { class: "failures", tabindex: 0 }, failures.map((each) =>
      el("li", {}, taskLink(project, each.task), ` ${each.image}: `, el("span", { class: "muted" }, each.reason)))),
    n_failures > failures.length && el("p", { class: "muted" }, `These are the first ${number(failures.length)}. More are listed as these are fixed.`),
  ]);
}

function showError(message) {
  // A few faults, such as a lost database, cannot be fixed from the page.
  if (message?.includes("`rsel ")) message += " Whoever runs the backend must do that in a terminal.";
  showText(byId("error"), message);
}

let heardAt = null;

function showFailure(error) {
  drawn.clear();
  if (!heardAt) byId("title").textContent = `Project ${project.id}`;
  const since = heardAt ? ` This is how things stood at ${heardAt.toLocaleTimeString()}.` : "";
  showError(isUnreachable(error) ? `${reason(error)}${since} The page will go on when it is back.` : reason(error));
  byId("activity").hidden = isUnreachable(error);
}

let slowParts = null;

async function refresh() {
  const summary = await get(sliced(`${project.id}/summary`), { signal: AbortSignal.timeout(PATIENCE_MILLISECONDS) });
  heardAt = new Date();
  project.studio = summary.studio;
  byId("content").hidden = summary.loading && !summary.round;
  byId("activity").hidden = false;
  // A page that was open through a restart keeps what it shows.
  document.body.classList.toggle("loading", summary.loading && !byId("classes").hasChildNodes());
  showError(summary.error && sentence(summary.error));
  drawHeader(summary);
  const counted = { ...summary, ...summary.slice };
  drawTotals(counted);
  if (summary.loading) return;
  document.body.classList.toggle("timelines", summary.timelines);
  byId("search").closest("section").hidden = !summary.can.search;
  byId("batch").classList.toggle("loose", summary.timelines);
  if (changed("advice", summary.advice, summary.coverage, summary.audits, summary.overall_risk, summary.n_classless,
    summary.plan, summary.standing, summary.outlooks, summary.sheets, summary.totals, summary.n_incomplete, summary.n_disputes)) drawAdvice(summary);
  drawDetector(summary);
  document.body.classList.toggle("spent", summary.budget_spent);
  if (changed("counts", counted.classes, counted.n_tasks, summary.left_out)) drawCounts(counted);
  if (changed("class scores", summary.class_scores, summary.wording)) drawClassScores(summary);
  if (changed("unreadable", summary.failures)) drawUnreadable(summary);
  if (changed("accuracy", summary.rounds, summary.audits)) drawAccuracy(summary);
  const stage = [summary.round, summary.totals.accepted, summary.classes.length, summary.audits.map((each) => each.state)];
  showText(byId("arrivals"), summary.arrivals);
  showText(byId("storage"), summary.storage);
  if (changed("drift", summary.alerts, summary.alerts.length > 1 && [stage, summary.answers])) await drawDrift(summary.wording.noun);
  if (!slowParts && changed("lists", stage, summary.answers, summary.slices, summary.plan?.scope, summary.coverage.scope)) {
    slowParts = drawBatch()
      .then(drawSlices)
      .then(() => changed("map", stage, summary.n_tasks <= SMALL_MAP && summary.answers) && drawMap())
      .then(() => drawFindings(summary.totals.labelled > 0)).catch(showFailure).finally(() => (slowParts = null));
  }
}

// This saves any sheet that the browser still has to send, and shows a notice about marks that are not confirmed.
openStore(project.id, "notices");
byId("team").href = `../team/${project.id}`;
byId("releases").href = `../releases/${project.id}`;
on("lookup", "submit", ([field]) => explain(field.value));
addEventListener("changed", () => refresh().catch(showFailure));
for (;;) {
  if (!document.hidden) await refresh().catch(showFailure);
  await sleep(POLL_MILLISECONDS);
}
