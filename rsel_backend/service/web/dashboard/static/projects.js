import { count, el, fill, get, number, reason } from "./page.js";

const line = (project) => el("p", {},
  el("a", { href: `projects/${project.id}` }, project.title || `Project ${project.id}`),
  el("span", { class: "muted" }, ` · ${number(project.n_labelled)} of ${count(project.n_tasks, "task")} labelled`));

get("projects").then(
  (projects) => fill("projects", projects.map(line), "No project is connected yet. Whoever runs this backend connects one from its terminal, with rsel connect."),
  (error) => fill("projects", [], reason(error)));
