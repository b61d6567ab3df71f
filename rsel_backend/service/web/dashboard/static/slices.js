// The filter on fields, and the table of how right the model's labels are in each slice.
import { act, offerScope } from "./buttons.js";
import { project } from "./cards.js";
import { byId, count, el, fill, get, interval, measuredCell, number, on, showText, sliced, table, where } from "./page.js";

const MOST_NAMED = 5;
let fields = [], chosenField = null;

const filteredBy = (conditions) => sliced(project.id, [...new Set(conditions)]);
const shownValue = ({ value }) => value || "(none)";

function showScores() {
  const field = fields.find(({ name }) => name === byId("field").value);
  if (!field) return;
  if (!field.slices.length) return fill("slice-scores", [], `It has ${number(field.n_slices)} values, which is too many to list. The filter above can take one, or a range.`);
  fill("slice-scores", [table([field.name, "Tasks", "By people", "By the model", "Right, estimated", "Right when checked"], field.slices.map((each) => [
    el("th", { title: shownValue(each) }, el("a", { href: filteredBy([`${field.name}=${each.value}`]) }, shownValue(each))),
    [each.n_tasks, each.n_labelled, each.n_predicted].map((n) => el("td", {}, number(n))),
    el("td", { class: each.is_weak ? "failed" : "" }, each.estimate ? interval(each.estimate) : "–", each.is_weak && el("div", {}, "worse than the rest")),
    measuredCell(each.checked),
  ]))]);
}

export async function drawSlices() {
  const { chosen, first, ...found } = await get(sliced(`${project.id}/slices`));
  fields = found.fields;
  offerScope(fields.filter((each) => each.slices.length).map(({ name }) => name));
  byId("slices").hidden = !fields.length;
  byId("export").elements.metadata.parentElement.hidden = fields.every(({ name }) => name === "folder");
  byId("filter").hidden = !fields.length && !where.length;
  const all = fields.flatMap(({ name, slices }) => slices.map((each) => ({ ...each, name })));
  const weak = all.filter((each) => each.is_weak).sort((one, other) => one.estimate.value - other.estimate.value);
  const named = weak.slice(0, MOST_NAMED).map((each) => `${each.name} ${shownValue(each)}, at ${interval(each.estimate)}`);
  showText(byId("weak"), weak.length && `Worse than the rest: ${named.join("; ")}${weak.length > MOST_NAMED ? `; and ${weak.length - MOST_NAMED} more` : ""}.`);
  fill("values", all.map((each) => el("option", { value: `${each.name}=${each.value}` })));
  fill("field", fields.map(({ name }) => el("option", { value: name }, name)));
  byId("field").value = [chosenField, weak[0]?.name, all[0]?.name, fields[0]?.name].find((name) => fields.some((each) => each.name === name));
  showScores();
  byId("ahead").hidden = !first.length;
  byId("ahead").firstChild.textContent = `Tasks with ${first.join(" and ")} are picked first.`;
  byId("first").hidden = !chosen?.n_predicted && !(chosen?.n_tasks > chosen?.n_labelled) || `${first}` === `${where}`;
  fill("chosen", [chosen && `${count(chosen.n_tasks, "task")}.`,
    chosen?.estimate && ` Of the model's ${count(chosen.n_predicted, "label")}, an estimated ${interval(chosen.estimate)} are right.`]);
}

// These are drawn at once, so that a condition which the backend refuses can be taken off again.
byId("filter").hidden = !where.length;
fill("conditions", where.map((each) =>
  el("a", { class: "button", href: filteredBy(where.filter((other) => other !== each)), title: "Remove this condition" }, `${each} ✕`)));
if (where.length) byId("where").querySelector("h2").textContent = "Where we are in this slice";
on("filter", "submit", ({ condition }) => location.assign(filteredBy([...where, condition.value.trim()])));
on("first", "click", () => act("first", { where }));
byId("ahead").lastChild.addEventListener("click", () => act("first", { where: [] }));
byId("field").addEventListener("change", ({ target }) => { chosenField = target.value; showScores(); });
