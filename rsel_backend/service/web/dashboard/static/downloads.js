// A model is trained while the rest of the page stays in use, and then waits here to be downloaded.
import { project } from "./cards.js";
import { agrees } from "./dialog.js";
import { address, byId, el, fill, get, post, progressBar, reason, sentence } from "./page.js";

const RUNNING_MILLISECONDS = 500, IDLE_MILLISECONDS = 5000;
const link = el("a", { class: "button", href: address(`${project.id}/model.zip`), download: "" }, "Download this model");
// Whether the last poll saw a training under way, and whether this page started it.
let wasRunning = false, isOurs = false, failure = "", timer, nPolls = 0;

function draw({ job, trained }) {
  const running = !!job?.running;
  if (running) failure = "";
  else if (wasRunning && !job) failure = "The backend was restarted before the model was ready. Train it again.";
  byId("model").disabled = running;
  byId("training").hidden = !running;
  if (running) fill("training-step", [`Training a model. ${job.cancelled ? "Stopping" : job.doing}…`, progressBar(job)]);
  const error = failure || (job?.error && `No model was trained. ${sentence(job.error)}`);
  fill("trained", [
    error && el("p", { class: "failed" }, error),
    !running && job?.cancelled && !job.outcome && el("p", {}, "The training was cancelled."),
    trained && el("p", {}, `The model of ${new Date(trained.at).toLocaleString()} is ready. ${trained.message}`),
    trained && link,
  ]);
  if (isOurs && job?.outcome) link.click();
  isOurs &&= running;
  wasRunning = running;
}

async function poll() {
  clearTimeout(timer);
  const mine = ++nPolls;
  // The page's own error line says when the backend is away.
  const state = await get(`${project.id}/model`).catch(() => null);
  if (mine !== nPolls) return;
  if (state) draw(state);
  timer = setTimeout(poll, wasRunning ? RUNNING_MILLISECONDS : IDLE_MILLISECONDS);
}

async function send(path) {
  failure = await post(`${project.id}/${path}`).then(() => "", reason);
  if (failure) fill("trained", [el("p", { class: "failed" }, failure)]);
  return !failure;
}

byId("model").addEventListener("click", async () => {
  const question = "Train a model on today's labels? On a CPU that takes five to twenty minutes. You can leave this page meanwhile, and the model will wait here.";
  if (!(await agrees(question, "Train"))) return;
  wasRunning = isOurs = await send("model");
  poll();
});
byId("cancel-training").addEventListener("click", () => send("model/cancel").then(poll));
poll();
