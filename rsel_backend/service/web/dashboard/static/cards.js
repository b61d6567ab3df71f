// An image with its label, and the dialog that says why it has that label.
import { dialogHeading } from "./dialog.js";
import { address, byId, el, fill, framed, get, percent, reason, spotQuery, taskLink } from "./page.js";

export const project = { id: location.pathname.split("/").pop(), studio: "" };

export const thumbnail = (task, at, spot, outline) =>
  el("img", { src: address(`${project.id}/tasks/${task}/thumbnail${at ? `?at=${at}` : spot ? `?${spotQuery(spot, outline)}` : ""}`), alt: `Task ${task}`, loading: "lazy" });

export function card({ task, label, origin, state, at, spot, outline, drawn }, { pick = false, note = "" } = {}) {
  return el("figure", { class: pick ? "card pick" : "card" },
    el("button", { onclick: () => explain(task), title: "Why this label?", class: "picture" }, framed(thumbnail(task, at, spot, outline), drawn)),
    el("figcaption", {},
      origin === "audit" && el("span", { class: "audit" }, "In an audit"),
      state && el("span", { class: "state" }, state),
      label && !state && !spot && el("span", { class: origin, title: `${label} (${origin})` }, label),
      note && el("span", { class: "likelier", title: note }, note),
      taskLink(project, task)));
}

export const group = (title, cards) => el("div", { class: "group" }, el("h3", {}, title), el("div", { class: "cards" }, cards.flat()));

function verdict(found) {
  const label = el("strong", {}, found.label);
  if (found.origin === "person") return ["A person labelled it ", label, "."];
  if (found.origin === "accepted") return ["Accepted as ", label, ", under a certificate."];
  if (found.failure) return [`It cannot be read: ${found.failure}.`];
  if (found.origin === "audit") return ["It is one of an audit's tasks. Its pre-label is hidden, so that it can be labelled blind."];
  if (found.origin === "none") return [found.state ? "It has no pre-label." : "It has no pre-label yet."];
  if (!("novelty" in found)) return ["Pre-labelled ", label, "."];
  return ["Pre-labelled ", label, `. Its chance of being right is ${percent(found.confidence)}. Its novelty is ${found.novelty.toFixed(2)}, where 0 is like a known class and 1 is like none.`];
}

function reasons(found) {
  if (found.original) return [el("h3", {}, `A near-copy of task ${found.original.task}, whose label it shares`), el("div", { class: "cards" }, card(found.original))];
  if (!found.nearest) return [];
  const own = found.representative?.task === found.task;
  const against = found.drawn?.length ? 0 : found.nearest.filter((each) => each.origin === "person" && each.label !== found.prelabel).length;
  return [
    !own && found.representative && [
      el("h3", {}, `Its representative, task ${found.representative.task}`),
      el("div", { class: "beside" }, card(found.representative), el("p", {}, found.overruled
        ? ["Overruled: taken together, the other labels and the images around this one point to ", el("strong", {}, found.prelabel), "."]
        : "The pre-label is its representative's label.")),
    ],
    el("h3", {}, `The most similar images that people have answered${against ? `, of which ${against} ${against === 1 ? "has" : "have"} another label` : ""}`),
    el("div", { class: "cards" }, found.nearest.map((each) => card(each))),
  ].flat();
}

export async function explain(task) {
  const dialog = byId("explanation"), heading = dialogHeading(`Task ${task}`);
  try {
    const found = await get(`${project.id}/tasks/${task}`);
    const about = el("div", {}, found.state && el("p", {}, "In Label Studio: ", el("strong", {}, found.state), "."), el("p", {}, verdict(found)), el("p", { class: "muted" }, found.path),
      found.fields.map(([name, value]) => el("p", { class: "muted" }, `${name}: ${value}`)), taskLink(project, task, "Open in Label Studio"));
    fill("explanation", [el("div", {}, heading, el("div", { class: "beside subject" }, !found.failure && framed(thumbnail(task), found.drawn), about), reasons(found))]);
  } catch (error) {
    fill("explanation", [el("div", {}, heading, el("p", {}, reason(error)))]);
  }
  if (!dialog.open) dialog.showModal();
}

byId("explanation").addEventListener("click", ({ target, currentTarget }) => target === currentTarget && target.close());
