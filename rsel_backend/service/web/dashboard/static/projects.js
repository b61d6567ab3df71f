import { el, fill, get, number } from "./page.js";

const lines = (await get("projects")).map((project) =>
  el("p", {},
    el("a", { href: `projects/${project.id}` }, project.title || `Project ${project.id}`),
    el("span", { class: "muted" }, ` · ${number(project.n_labelled)} of ${number(project.n_tasks)} tasks labelled`)));
fill("projects", lines, "No project is connected. Run rsel connect.");
