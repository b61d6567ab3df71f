// What the page of disputes has besides its sheet: whether this person is a reviewer, and the examples.
import { drawExamples } from "./examples.js";
import { byId, el, fill, post } from "./page.js";

const POLL_MILLISECONDS = 3000;

export function watchDisputes(project, person, onFault) {
  async function draw() {
    // The sheet's own requests report a backend that does not answer.
    const found = document.hidden ? null : await drawExamples(project).catch(() => null);
    if (!found) return;
    const become = () => post(`${project}/team`, { person: `${person.id}`, role: "reviewers", holds: true }).then(() => location.reload(), onFault);
    Object.assign(byId("reviewer"), { hidden: false, className: found.is_reviewer ? "muted" : "notice" });
    fill("reviewer", found.is_reviewer ? ["You are a reviewer, so your verdicts settle these images."] : [
      "Only a reviewer can see and settle disputes, since anybody else may yet be asked about these images blind. ",
      person.is_owner ? "A reviewer's blind answers settle their images too, and certificates say so. " : "The owner can name reviewers on the team page.",
      person.is_owner && el("button", { onclick: become }, "Make me a reviewer"),
    ]);
  }
  setInterval(draw, POLL_MILLISECONDS);
  draw();
}
