// The examples that annotators see beside a class, and the settled disputes that can become one.
import { byId, el, fill, get, picture, post, reason } from "./page.js";

let said = null;

// Fills the section "class-examples", and returns what the backend said.
export async function drawExamples(project) {
  const found = await get(`${project}/examples`), { examples, settled, can_change } = found;

  async function change(path, { task, label }, message) {
    said = await post(`${project}/${path}`, { task, label }).then(() => el("p", { role: "status" }, message), (error) => el("p", { role: "alert", class: "failed" }, reason(error)));
    await drawExamples(project).catch(() => {});
  }

  const card = (each, words, onclick) => el("figure", { class: "card" },
    el("a", { class: "picture", href: picture(project, each, true), target: "_blank", title: "Show it large" },
      el("img", { src: picture(project, each), alt: `Task ${each.task}`, loading: "lazy" })),
    el("figcaption", {}, el("span", { class: "person", title: each.label }, each.label), !each.holds && el("span", { class: "state" }, "No longer true")),
    can_change && el("button", { class: "dismiss", onclick }, words));
  const list = (title, cards) => cards.length && el("div", { class: "group" }, el("h3", {}, title), el("div", { class: "cards" }, cards));

  byId("class-examples").hidden = !examples.length && !settled.length;
  fill("class-examples", [
    el("h2", {}, "Examples for annotators"),
    el("p", { class: "muted" }, "An example is shown beside its class, on sheets and in Label Studio's editor.", !can_change && " The owner or a reviewer can change them."),
    list("Examples", examples.map((each) => card(each, "Remove", () => change("examples/remove", each, `That is no longer an example of ${each.label}.`)))),
    list("Settled disputes, the latest first", settled.map((each) => card(each, "Use as example", () =>
      change("examples", each, `That is now an example of ${each.label}. Annotators see it once they reload Label Studio.`)))),
    said,
  ]);
  return found;
}
