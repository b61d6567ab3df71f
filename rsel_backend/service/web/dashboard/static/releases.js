// The releases page: each release with its downloads, and the difference between any two.
import { agrees } from "./dialog.js";
import { address, byId, count, el, fill, follow, get, number, post, progressBar, reason, sentence, showText, sleep } from "./page.js";
import { offerDiff } from "./releases-diff.js";

const POLL_MILLISECONDS = 3000;
const projectId = location.pathname.split("/").pop(), project = `../projects/${projectId}`;
const FORMATS = { coco: "COCO", "coco-polygons": "COCO with polygons", yolo: "YOLO", png: "PNG", csv: "CSV", jsonl: "JSON Lines", folders: "Images in class folders", huggingface: "Images for Hugging Face" };
const showError = (error) => showText(byId("error"), error && reason(error));
const listed = (counts) => Object.entries(counts).map(([name, n]) => `${number(n)} ${name}`).join(", ");

function say(id, children, failed = false) {
  fill(id, children);
  byId(id).classList.toggle("failed", failed);
}

// Starts a job, and shows its progress and its end in the element `status`.
const run = (path, body, status) => post(`${project}/${path}`, body)
  .then((job) => follow(project, job, (children) => say(status, children))).catch((error) => say(status, [reason(error)], true));

const download = (release, { format, split, metadata }) =>
  run("export", { release: release.number, format: format.value, metadata: metadata.checked, split: split.checked ? release.shares : null }, `export-${release.number}`);

async function finishAgain(goal) {
  const question = `Prove the same ${+(100 * goal.accuracy).toFixed(4)}% again, for today's labels, and make them the next release? ` +
    "The queue in Label Studio asks about any tasks that the proof needs.";
  if ((await agrees(question, "Start")) && (await run("plan", goal, "finishing"))) await refresh().catch(showError);
}

async function train({ number: n }) {
  const question = `Train the model of release ${n}, on its train split? On a CPU that takes five to twenty minutes, once. You can leave this page meanwhile.`;
  if (await agrees(question, "Train")) await post(`${project}/releases/${n}/model`).then(refresh).catch((error) => say(`export-${n}`, [reason(error)], true));
}

// A release never changes, so this is drawn once, and only its model's parts are drawn again.
function section(release) {
  const n = release.number;
  const submit = (event) => {
    event.preventDefault();
    download(release, event.target.elements);
  };
  return el("section", { class: "release", id: `release-${n}`, "aria-label": `Release ${n}` },
    el("div", { class: "heading" }, el("h2", {}, `Release ${n}`), el("span", { class: "muted" }, new Date(release.at).toLocaleString())),
    el("p", { class: release.accuracy === null ? "failed" : "proof" }, release.promise),
    el("p", {}, `${count(release.n_labels, "label")}: ${listed(release.origins)}. Split into ${listed(release.splits)}.`),
    release.notes.map((each) => el("p", { class: "muted" }, each)),
    el("p", { id: `model-${n}` }),
    el("div", { class: "row" },
      el("form", { class: "row", onsubmit: submit },
        el("select", { name: "format", "aria-label": "Format" }, release.formats.map((value) => el("option", { value }, FORMATS[value] ?? value))),
        el("label", {}, el("input", { name: "split", type: "checkbox" }), " By split"),
        el("label", {}, el("input", { name: "metadata", type: "checkbox", checked: "" }), " With any metadata"),
        el("button", {}, "Download")),
      el("span", { class: "row", id: `model-buttons-${n}` })),
    el("p", { id: `export-${n}`, role: "status" }));
}

function drawModel(release) {
  const { number: n, model, job } = release;
  if (job?.running) say(`model-${n}`, [`Training its model. ${job.cancelled ? "Stopping" : job.doing}…`, progressBar(job)]);
  else if (model) say(`model-${n}`, [el("strong", {}, "Model. "), [model, job?.outcome?.message].filter(Boolean).join(" ")]);
  else say(`model-${n}`, [job?.error && `No model was trained. ${sentence(job.error)}`], true);
  fill(`model-buttons-${n}`, [
    job?.running && el("button", { onclick: () => post(`${project}/model/cancel`).then(refresh).catch(showError) }, "Cancel the training"),
    !job?.running && model && el("a", { class: "button", href: address(`${project}/releases/${n}/model.zip`), download: "" }, "Download its model"),
    !job?.running && !model && release.can_train && el("button", { onclick: () => train(release) }, "Train its model…"),
  ]);
}

async function refresh() {
  const { title, releases, is_due, is_finishing, goal, error } = await get(`${project}/releases`);
  showError(null);
  byId("title").textContent = title || `Project ${projectId}`;
  showText(byId("due"), is_due ? (error ? sentence(error) : "The set is finished, and its release is being made…")
    : is_finishing && "A plan is under way, and ends in the next release. The dashboard shows what it needs.");
  Object.assign(byId("again"), { hidden: !goal, onclick: () => finishAgain(goal) });
  fill("list", releases.map((each) => byId(`release-${each.number}`) ?? section(each)),
    "There is no release yet. Each time that you finish the set, its images, labels and proof are kept here under a number.");
  releases.forEach(drawModel);
  offerDiff(project, releases.map((each) => each.number), showError);
}

byId("back").href = address(project);
for (;;) {
  if (!document.hidden) await refresh().catch(showError);
  await sleep(POLL_MILLISECONDS);
}
