import { drawAccuracy } from "./accuracy.js";
import { drawAdvice } from "./buttons.js";
import { explain, project } from "./cards.js";
import { drawBatch, drawFindings } from "./findings.js";
import { drawMap } from "./map.js";
import { byId, classColour, count, el, fill, get, isSilence, number, percent, reason, sentence, swatch } from "./page.js";
import "./search.js";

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
    progress && el("progress", { value: progress.done, max: progress.total }),
    progress && `${number(progress.done)} of ${number(progress.total)}`,
    summary.background && ` · behind that, ${summary.background}`,
  ]);
  byId("views").textContent = summary.views?.length ? `In use: ${summary.views.join(", ")}.` : "";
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
  fill("classes", [el("table", {},
    el("thead", {}, el("tr", {}, el("th", {}, classes.length > 1 ? `${number(classes.length)} ${wording.plural}` : sentence(wording.noun).slice(0, -1)), origins.map(([, name]) => el("th", {}, name)), el("td"))),
    el("tbody", {}, classes.map((each, code) => el("tr", {},
      el("th", { title: each.label }, swatch(classColour(code)), each.label),
      origins.map(([origin]) => el("td", { class: each[origin] ? "" : "muted" }, number(each[origin]))),
      el("td", {}, bar(each, largest))))))]);
  const unused = Object.entries(left_out).map(([why, n]) => `${count(n, "task")} ${why}`);
  fill("left-out", [unused.length && `Not used: ${unused.join("; ")}.`]);
}

// A measured share is never shown without its interval and its counts.
function measuredCell(share) {
  if (!share) return el("td", {}, "–");
  const counts = `${share.n === share.n_images ? "" : `${number(share.n)} in `}${count(share.n_images, "image")}`;
  return el("td", {}, `${percent(share.value)} (${Math.round(100 * share.low)} to ${Math.round(100 * share.high)})`, el("div", { class: "muted" }, `of ${counts}`));
}

function drawAspects({ aspects, wording }) {
  const adding = byId("new-class");
  document.body.classList.toggle("aspects", aspects.length > 0);
  byId("by-aspect").hidden = !aspects.length;
  const noun = sentence(wording.noun).slice(0, -1);
  byId("by-aspect").querySelector("h2").textContent = `${noun} by ${wording.noun}`;
  byId("by-aspect").querySelector("p").textContent = `${wording.skills} The 95% intervals are in brackets.`;
  byId("map-colours").textContent = `An image has the colour of its rarest ${wording.noun}.`;
  byId("novel-note").textContent = wording.novel;
  byId("novel").parentElement.hidden = !wording.novel;
  adding.elements.name.placeholder = adding.elements.name.ariaLabel = `New ${wording.noun}`;
  adding.querySelector("button").textContent = `Add ${wording.noun}`;
  fill("aspects", [el("table", {},
    el("thead", {}, el("tr", {}, [noun, "Precision", "Recall", "Threshold", "Right on picks", "Advice"].map((name) => el("th", {}, name)))),
    el("tbody", {}, aspects.map((each) => el("tr", {},
      el("th", { title: each.label }, each.label),
      [each.precision, each.recall].map(measuredCell),
      el("td", {}, each.threshold === null ? "–" : percent(each.threshold)),
      measuredCell(each.on_picks),
      el("td", { class: "muted" }, each.advice)))))]);
}

function drawDetector({ detector }) {
  byId("detector").hidden = !detector;
  fill("detector", [el("strong", {}, sentence(detector)), " Pre-labels change once it has been trained and has drawn its boxes. Labelling can go on meanwhile."]);
}

function drawUnreadable({ failures, n_failures }) {
  byId("unreadable").hidden = !n_failures;
  fill("unreadable", [
    el("h2", {}, count(n_failures, "unreadable image")),
    el("ul", { class: "failures", tabindex: 0 }, failures.map((each) =>
      el("li", {}, project.link(each.task), ` ${each.image}: `, el("span", { class: "muted" }, each.reason)))),
    n_failures > failures.length && el("p", { class: "muted" }, `These are the first ${number(failures.length)}. More are listed as these are mended.`),
  ]);
}

function showError(message) {
  // A few faults, such as a lost database, are beyond any button.
  if (message?.includes("`rsel ")) message += " That is for whoever runs the backend, at its terminal.";
  Object.assign(byId("error"), { textContent: message ?? "", hidden: !message });
}

let heardAt = null;

function showFailure(error) {
  drawn.clear();
  if (!heardAt) byId("title").textContent = `Project ${project.id}`;
  const since = heardAt ? ` This is how things stood at ${heardAt.toLocaleTimeString()}.` : "";
  showError(isSilence(error) ? `${reason(error)}${since} The page will go on when it is back.` : reason(error));
  byId("activity").hidden = isSilence(error);
}

let slowParts = null;

async function refresh() {
  const summary = await get(`${project.id}/summary`, { signal: AbortSignal.timeout(PATIENCE_MILLISECONDS) });
  heardAt = new Date();
  project.studio = summary.studio;
  byId("content").hidden = summary.loading && !summary.round;
  byId("activity").hidden = false;
  // A page that was open through a restart keeps what it shows.
  document.body.classList.toggle("loading", summary.loading && !byId("classes").hasChildNodes());
  showError(summary.error && sentence(summary.error));
  drawHeader(summary);
  drawTotals(summary);
  if (summary.loading) return;
  document.body.classList.toggle("timelines", summary.timelines);
  byId("search").closest("section").hidden = !summary.searchable;
  byId("batch").classList.toggle("loose", summary.timelines);
  if (changed("advice", summary.advice, summary.standing, summary.audits, summary.overall_risk, summary.n_classless,
    summary.plan, summary.outlooks, summary.sheets, summary.totals, summary.n_ties)) drawAdvice(summary);
  drawDetector(summary);
  document.body.classList.toggle("spent", summary.budget_spent);
  if (changed("counts", summary.classes, summary.n_tasks, summary.left_out)) drawCounts(summary);
  if (changed("aspects", summary.aspects, summary.wording)) drawAspects(summary);
  if (changed("unreadable", summary.failures)) drawUnreadable(summary);
  if (changed("accuracy", summary.rounds, summary.audits)) drawAccuracy(summary);
  const stage = [summary.round, summary.totals.accepted, summary.classes.length, summary.audits.map((each) => each.state)];
  if (!slowParts && changed("lists", stage, summary.answers)) {
    slowParts = drawBatch()
      .then(() => changed("map", stage, summary.n_tasks <= SMALL_MAP && summary.answers) && drawMap())
      .then(() => drawFindings(summary.totals.labelled > 0)).catch(showFailure).finally(() => (slowParts = null));
  }
}

byId("lookup").addEventListener("submit", (event) => {
  event.preventDefault();
  explain(event.target.elements[0].value);
});

addEventListener("changed", () => refresh().catch(showFailure));
for (;;) {
  if (!document.hidden) await refresh().catch(showFailure);
  await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
}
