// The advice, and the buttons that start a job on the backend.
import { project } from "./cards.js";
import { addClass, editClasses } from "./classes.js";
import { classEstimates } from "./class-estimates.js";
import { agrees } from "./dialog.js";
import "./downloads.js";
import { byId, count, el, fill, follow, get, number, on, post, reason, sentence, sliced, where } from "./page.js";

const exact = (share) => `${+(100 * share).toFixed(4)}%`;
let busy = false, shown = null, sliceable = [];

function say(children, failed = false) {
  fill("job", children);
  byId("job").classList.toggle("failed", failed);
}

// Runs one job at a time, so that a second press does nothing.
async function alone(work) {
  if (busy) return;
  busy = true;
  document.body.classList.add("busy");
  await work().catch((error) => say([reason(error)], true));
  busy = false;
  document.body.classList.remove("busy");
  dispatchEvent(new Event("changed"));
}

// Asks the question `first`, if there is one, and then any question that the job itself returns.
export const act = (path, body, { first, yes = "Yes" } = {}) => alone(async () => {
  if (first && !(await agrees(first, yes))) return;
  while (body) {
    const { question } = await follow(project.id, await post(`${project.id}/${path}`, body), say);
    body = question && (await agrees(question.text, yes)) && question.body;
  }
});

const termsOf = ({ each_class, scope: { field, critical, recall, by_f1 } }) => JSON.stringify([each_class, by_f1, field, [...critical].sort(), critical.length && recall]);
const REPEATS = { once: {}, every: { daily: false }, daily: { daily: true, every: 0 } };
const asShare = (field) => +(field.value / 100).toFixed(6);
on("plan", "submit", ({ accuracy, each_class, whole_labels, each, critical, recall, repeat, every }) => {
  const by_f1 = !!shown.wording.f1 && !whole_labels.checked && !each_class.checked;
  const scope = { field: each.value || null, critical: [...critical.selectedOptions].map(({ value }) => value), recall: asShare(recall), by_f1 };
  const goal = { accuracy: asShare(accuracy), each_class: each_class.checked, scope };
  const nTaken = shown.totals.accepted - (termsOf(goal) === termsOf(shown.coverage) ? shown.coverage.n_extendable : 0);
  act("plan", { ...goal, every: repeat.value === "every" ? +every.value : null, ...REPEATS[repeat.value] }, {
    first: (nTaken > 0 ? `This takes back ${count(nTaken, "accepted label")}, and their proof. People's labels and releases stay. ` : "") +
      (where.length ? "A plan is for the whole project, whatever the filter. " : "") +
      `The queue will follow a plan until, with 95% confidence, ${by_f1 ? `the mean F1 of the labels is at least ${accuracy.value}%` : `at least ${accuracy.value}% of the labels are right`}` +
      `${each_class.checked ? ` ${shown.wording.in_each}.` : `${scope.field ? ` in each slice by ${scope.field}` : ""}. ${by_f1 ? shown.wording.f1 : shown.wording.right}`} ` +
      scope.critical.map((name) => `At least ${recall.value}% of the images of ${name} will be labelled so. `).join("") +
      "People's labels are checked too, so some tasks come again until two looks agree. " +
      `Then the pre-labels that are left, up to ${number(shown.n_tasks - shown.totals.labelled - shown.totals.accepted + nTaken)}, are accepted and written to Label Studio. That can be taken back.`,
    yes: "Start",
  });
});

// The defaults are those of the plan under way, or else of the last proof. They change a field only until someone has chosen in it.
export function offerScope(fields = sliceable) {
  sliceable = fields;
  const { each, critical, recall } = byId("plan").elements, { scope } = shown.plan ?? shown.coverage;
  const offer = (select, options, isDefault) => {
    if (JSON.stringify(options) !== select.dataset.options) select.replaceChildren(...options.map(([value, text]) => el("option", { value }, text)));
    select.dataset.options = JSON.stringify(options);
    for (const option of select.options) option.defaultSelected = isDefault(option.value);
  };
  const names = [...new Set([...fields, scope.field])].filter(Boolean);
  offer(each, [["", "in all slices together"], ...names.map((name) => [name, `in each slice by ${name}`])], (name) => name === (scope.field ?? ""));
  each.parentElement.hidden = !names.length;
  offer(critical, shown.classes.map(({ label }) => [label, label]), (name) => scope.critical.includes(name));
  recall.defaultValue = parseFloat(exact(scope.recall));
  if (scope.field || scope.critical.length) byId("scope").open = true;
}
function nameMeasure() {
  const { whole_labels, each_class } = byId("plan").elements;
  byId("measure").textContent = shown.wording.f1 && !whole_labels.checked && !each_class.checked ? "F1" : "right";
}
byId("plan").addEventListener("change", nameMeasure);
byId("plan").elements.repeat.addEventListener("change", ({ target }) => { byId("every").hidden = target.value !== "every"; });
on("stop", "click", () => act("plan/stop", {}, {
  first: shown.standing ? "Stop finishing the set by itself, and any plan that is under way? Labels and releases stay."
    : shown.plan?.stage === "teaching" || shown.coverage.n_extendable ? null : "Stop the plan? Its labels stay. Its proof so far is lost, and the next one takes longer.", yes: "Stop",
}));
on("audit", "submit", ({ size, precision }) => act("audit", { size: +size.value, precision: asShare(precision) }, {
  first: `Put up to ${count(+size.value, "random task")} at the front of the queue, with their pre-labels hidden?`, yes: "Start",
}));
on("cancel", "click", () => act("audit/cancel", {}, { first: "Cancel the audit? Its labels stay, and it will certify nothing.", yes: "Cancel the audit" }));
on("accept", "click", () => act("accept", {}, { yes: "Accept" }));
on("rewrite", "click", () => act("rewrite", {}, {
  first: `Write ${count(shown.coverage.n_deleted, "accepted label")} to Label Studio again? If someone deleted one because it is wrong, label its task instead.`, yes: "Write",
}));
on("requeue", "click", () => act("requeue", {}, {
  first: `Remove ${count(shown.coverage.n_replaced, "accepted annotation")} of an image that has since been replaced, so that the new image gets a label?`, yes: "Queue",
}));
on("undo", "click", () => act("undo", {}, { yes: "Take back" }));
on("export", "submit", ({ format, split, metadata }) => act("export", { format: format.value, metadata: metadata.checked, split: split.checked ? "80,10,10" : null, where }));
if (where.length) byId("export").querySelector("button").textContent = "Download this slice";
const offerSettling = () => { byId("settle-test").hidden = !byId("export").elements.split.checked; };
byId("export").elements.split.addEventListener("change", offerSettling);
on("settle-test", "click", () => act("settle", { split: "80,10,10" }, {
  first: "Put people's labels in val and test at the front of the queue, until two blind looks agree on each? No task changes its split.", yes: "Start",
}));
on("stop-settling", "click", () => act("settle/stop", {}));
on("new-class", "submit", ({ name }) => alone(async () => {
  fill("class-note", [await addClass(project.id, name.value, shown.wording.noun).then((meant) => {
    if (meant === null) return "";
    name.value = "";
    return `The project has the ${shown.wording.noun} ${meant}. Reload Label Studio to see it.`;
  }, reason)]);
}));
on("remove-class", "click", () => editClasses(project.id, shown.wording.noun, () => fill("class-note", [])));

function certificate({ number: n, acceptance: own }) {
  const each = own.each_class ? ` ${shown.wording.in_each}` : "";
  return el("p", { class: shown.advice.button === "export" ? "proof" : "" },
    `Audit ${n} accepted ${count(own.n_accepted, "label")}: with ${exact(own.confidence)} confidence, at least ${exact(own.precision)} of them are right${each}.`,
    own.agreement?.trusts_people && " An earlier release accepted them, and assumed that the audit's own answers are right.");
}

function outlook({ accuracy, decisions, low, high, edits, minutes, is_limit }) {
  const isRange = !is_limit && low < high, figure = isRange ? `${number(low)} to ${count(high, "more decision")}` : `${is_limit ? "Up to about" : "About"} ${count(decisions, "more decision")}`;
  return el("div", {}, el("span", { class: "muted" }, `To prove ${exact(accuracy)}, with second looks`), el("strong", {}, figure),
    el("span", { class: "muted" }, is_limit ? "With no help from the model" : isRange ? `Most likely ${number(decisions)}` : "More if the sample finds an error",
      edits != null && ` · about ${count(edits, "edit")} of objects`,
      minutes !== null && ` · ${minutes ? count(minutes, "minute") : "under a minute"}`));
}

export function drawAdvice(summary) {
  const { advice, audits, can, overall_risk, n_classless, plan, sheets, coverage, totals } = shown = summary;
  const accepted = audits.filter((audit) => audit.acceptance), planning = advice.can_finish || !!plan;
  fill("words", [
    el("h2", {}, advice.headline),
    el("p", {}, advice.reason),
    advice.warning && el("p", { class: "failed" }, advice.warning),
    summary.standing && el("p", {}, summary.standing),
    summary.suggestions && el("p", {}, summary.suggestions),
    summary.val_and_test && el("p", {}, `In val and test, ${summary.val_and_test}.`),
    advice.note && el("p", {}, advice.note),
    coverage.shortfalls.length && el("ul", {}, coverage.shortfalls.map((each) => el("li", {}, each))),
    coverage.proof && el("p", { class: coverage.is_whole ? "proof" : "" }, coverage.is_whole && "Proven. ", coverage.proof),
    coverage.class_estimates.length && classEstimates(coverage.class_estimates),
    accepted.filter((each) => !each.by_plan).map(certificate),
    accepted.length && overall_risk > 1e-9 + Math.max(...accepted.map((each) => 1 - each.acceptance.confidence)) && el("p", { class: "muted" },
      `Over all audits and tries, the probability that any certificate is false is at most ${+(100 * overall_risk).toFixed(2)}%.`),
    n_classless && el("p", {}, `People found no class for ${count(n_classless, "task")}. If a class is missing, add it under “Like no known class”.`),
    sheets.warning && el("p", { class: "failed" }, sentence(sheets.warning)),
  ]);
  fill("outlooks", planning ? summary.outlooks.map(outlook) : []);
  const auditing = audits.some((each) => !each.by_plan && ["drawn", "open"].includes(each.state) && each === audits.at(-1));
  const visible = {
    rewrite: coverage.n_deleted > 0, requeue: coverage.n_replaced > 0,
    plan: advice.can_finish, stop: !!(plan || summary.standing), accept: advice.button === "accept", cancel: auditing && !plan, undo: totals.accepted > 0,
    audit: can.audit && !plan && !auditing && totals.prelabelled > 0, export: totals.labelled + totals.accepted > 0,
    review: !summary.timelines && totals.prelabelled > 0, folders: can.class_folders,
    incomplete: summary.n_incomplete > 0 && !summary.timelines, disputes: summary.n_disputes > 0 && !summary.timelines,
    model: can.model && totals.labelled + totals.accepted > 0, described: can.model, "stop-settling": summary.is_settling,
  };
  offerSettling();
  const formats = byId("export").elements.format;
  for (const [value, title] of Object.entries(summary.layouts).reverse()) {
    if (![...formats.options].some((each) => each.value === value)) formats.prepend(el("option", { value, selected: "" }, title));
  }
  const finish = byId("plan").querySelector("button");
  finish.textContent = plan ? "Change the goal" : totals.accepted ? "Finish the set again" : "Finish the set";
  byId("stop").textContent = plan ? "Stop the plan" : "Stop finishing by itself";
  byId("plan").elements.each_class.defaultChecked = coverage.each_class;
  finish.classList.toggle("primary", advice.button === "plan");
  // The default changes the field only until someone has typed in it.
  if (coverage.promised) byId("plan").elements.accuracy.defaultValue = parseFloat(exact(coverage.promised));
  byId("rewrite").textContent = `Write ${count(coverage.n_deleted, "deleted label")} again…`;
  byId("requeue").textContent = `Queue ${count(coverage.n_replaced, "replaced image")}…`;
  const focused = document.activeElement;
  for (const [id, wanted] of Object.entries(visible)) byId(id).hidden = !wanted;
  if (focused.closest("[hidden]")) byId("words").focus({ preventScroll: true });
  byId("export").querySelector("button").classList.toggle("primary", advice.button === "export");
  byId("incomplete").textContent = `Complete ${count(summary.n_incomplete, "label")}`;
  byId("disputes").textContent = `Settle ${count(summary.n_disputes, "dispute")}`;
  const { whole_labels } = byId("plan").elements, terms = plan ?? coverage;
  whole_labels.parentElement.hidden = !summary.wording.f1;
  whole_labels.defaultChecked = !terms.scope.by_f1 && !terms.each_class;
  nameMeasure();
  offerScope();
  byId("in-each").textContent = summary.wording.in_each;
  byId("from-sheets").textContent = sheets.n_verdicts ? `${count(sheets.n_verdicts, "label")} came from sheets.` +
    (sheets.n_decoys ? ` As a check, sheets included ${count(sheets.n_decoys, "image")} known to be of another class (honeypots), and people missed ${number(sheets.n_missed)}.` : "") : "";
}

for (const [id, purpose] of Object.entries({ review: "prelabels", disputes: "disputes", incomplete: "ties", settle: "suspects" })) byId(id).href = sliced(`../sheets/${project.id}?purpose=${purpose}`);

// After a reload, a job may still be under way.
get(`${project.id}/job`).then((job) => job?.running && alone(() => follow(project.id, job, say)), () => {});
