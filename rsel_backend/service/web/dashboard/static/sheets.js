// Review many images at once. A mark is a class, or QUEUE; an image with no mark keeps the label that it came with.
import { address, byId, count, el, fill, framed, get, post, reason, spotQuery } from "./page.js";

const QUEUE = Symbol(), KEYED_CLASSES = 9;
const project = `../projects/${location.pathname.split("/").pop()}`, query = new URLSearchParams(location.search);
const purpose = query.get("purpose") ?? "prelabels", member = +query.get("member") || null;
// Names this page, so that it can give up its sheets when it closes.
const reader = crypto.getRandomValues(new Uint32Array(2)).join("-");
const WORDS = {
  prelabels: ["", "Mark any image that is not this. The small ones are labelled examples."],
  group: ["Give this group a class", "Name it, and mark any image that does not belong."],
  suspects: ["Labels that may be wrong", "Give each wrong one its class. The others are confirmed as they are."],
  ties: ["Annotators disagree", "Give each its class. Those that you leave stay tied."],
};
const picture = ({ task, spot }, large) =>
  address(`${project}/tasks/${task}/thumbnail${large || spot ? "?" : ""}${[large && "large=true", spotQuery(spot)].filter(Boolean).join("&")}`);

let sheet = null, ahead = [], done = [], focus = 0, groupClass = null, working = false;
// Requests go in the order of the keys that made them.
let sent = Promise.resolve();
const inTurn = (send) => (sent = sent.catch(() => {}).then(send));

function showError(error) {
  Object.assign(byId("error"), { textContent: error ? reason(error) : "", hidden: !error });
}

async function deal() {
  const dealt = await post(`${project}/sheets`, { reader, purpose, member });
  if (!dealt) return null;
  const examples = dealt.examples.map((task, place) => ({ task, spot: dealt.example_spots[place] }));
  const loaded = [...examples, ...dealt.tiles].map((each) => el("img", { src: picture(each) }));
  return { ...dealt, examples, loaded, marks: new Map(), earlier: [] };
}

async function next() {
  working = true;
  const coming = ahead.shift();
  show(await Promise.resolve(coming).catch(() => null) ?? await deal().catch(showError));
  working = false;
  if (sheet && !ahead.length) ahead.push(deal().catch(() => null));
}

const verdict = (own, tile) => own.marks.get(tile.task) ?? tile.label ?? groupClass;

function show(wanted) {
  sheet = wanted;
  focus = 0;
  byId("title").textContent = sheet?.label ?? (sheet ? WORDS[purpose][0] : "Sheets");
  byId("task").textContent = sheet ? sheet.prompt || WORDS[purpose][1] : "";
  byId("other").hidden = !!sheet?.prompt && sheet.classes.length <= 2;
  byId("naming").hidden = !sheet || purpose !== "group";
  byId("bar").hidden = !sheet && !done.length;
  fill("examples", (sheet?.examples ?? []).map((each) => el("img", { src: picture(each), alt: "A labelled example", onclick: () => zoom(each) })));
  fill("listed", (sheet?.classes ?? []).map((name) => el("option", { value: name })));
  fill("choices", (sheet?.classes ?? []).slice(0, KEYED_CLASSES).map((name, place) =>
    el("button", { onclick: () => mark(name), title: name }, el("kbd", {}, `${place + 1}`), name)));
  fill("tiles", (sheet?.tiles ?? []).map((tile, place) => el("div", { class: "tile" },
    el("button", { class: "picture", onclick: () => { focus = place; toggle(); }, onfocus: () => { focus = place; paint(); } },
      framed(el("img", { src: picture(tile), alt: `Image ${place + 1}` }), tile.drawn)),
    el("span", { class: "said" }),
    el("button", { class: "larger", tabindex: -1, "aria-label": "Zoom", onclick: () => zoom(tile) }, "⤢"))),
    "There is nothing left to review here for now.");
  move(0);
  if (sheet && purpose === "group" && !groupClass) byId("naming").elements.name.focus();
}

function paint() {
  sheet?.tiles.forEach((tile, place) => {
    const box = byId("tiles").children[place], odd = sheet.marks.has(tile.task), given = verdict(sheet, tile);
    const text = given === QUEUE ? (purpose === "prelabels" ? "To the queue" : "Left out")
      : odd ? given : sheet.label ? (tile.spot ? tile.note : "") : [given, tile.note].filter(Boolean).join(" → ");
    box.classList.toggle("odd", odd);
    box.classList.toggle("focused", place === focus);
    box.firstChild.setAttribute("aria-pressed", odd);
    Object.assign(box.querySelector(".said"), { textContent: text, hidden: !text });
  });
  const n = sheet?.tiles.filter((tile) => typeof verdict(sheet, tile) === "string").length ?? 0;
  fill("confirm", [`Confirm ${n}`, " ", el("kbd", {}, "Enter")]);
  byId("confirm").disabled = !sheet;
  byId("undo").disabled = !sheet?.earlier.length && !done.length;
  byId("tally").textContent = done.length ? `${count(done.length, "sheet")} done` : "";
}

function move(by) {
  if (sheet) {
    focus = Math.min(Math.max(focus + by, 0), sheet.tiles.length - 1);
    byId("tiles").children[focus].firstChild.focus();
  }
  paint();
}

function mark(given) {
  if (!sheet) return;
  const tile = sheet.tiles[focus];
  sheet.earlier.push(new Map(sheet.marks));
  if (given === null || given === (tile.label ?? groupClass)) sheet.marks.delete(tile.task);
  else sheet.marks.set(tile.task, given);
  move(0);
}

const toggle = () => mark(sheet?.marks.has(sheet.tiles[focus].task) ? null : sheet?.opposite ?? QUEUE);

function zoom(tile) {
  fill("zoom", [framed(el("img", { src: picture(tile, true), alt: "" }), tile.drawn)]);
  if (!byId("zoom").open) byId("zoom").showModal();
}

function putBack(earlier) {
  if (sheet) ahead.unshift(sheet);
  show(earlier);
}

async function confirm() {
  if (!sheet || working) return;
  if (purpose === "group" && !groupClass) return showError(new Error("give the group a class first"));
  const own = sheet, given = own.tiles.map((tile) => [tile.task, verdict(own, tile)]);
  const body = {
    labels: Object.fromEntries(given.filter(([, each]) => typeof each === "string")),
    queued: given.filter(([, each]) => each === QUEUE && purpose === "prelabels").map(([task]) => task),
  };
  showError(null);
  done.push(own);
  const shown = next();
  try {
    await inTurn(() => post(`${project}/sheets/${own.id}/confirm`, body));
  } catch (error) {
    await shown;
    done = done.filter((each) => each !== own);
    // One that the backend never got can be confirmed again. One that it refused cannot.
    if (error instanceof TypeError) putBack(own);
    showError(error instanceof TypeError ? new Error("the backend does not answer, so this sheet is not saved. Confirm it again") : error);
    paint();
  }
}

async function undo() {
  if (sheet?.earlier.length) {
    sheet.marks = sheet.earlier.pop();
    return paint();
  }
  if (working || !done.length) return;
  working = true;
  try {
    const last = done.at(-1);
    await inTurn(() => post(`${project}/sheets/${last.id}/undo`));
    done.pop();
    putBack(last);
    showError(null);
  } catch (error) {
    showError(error);
  }
  working = false;
}

addEventListener("keydown", (event) => {
  const { key, target } = event, zoomed = byId("zoom").open;
  if (event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z")) return;
  if (target.matches("input, select")) return key === "Escape" && move(0);
  if (["Enter", " "].includes(key) && target.matches("a, footer button, form button")) return;
  const across = getComputedStyle(byId("tiles")).gridTemplateColumns.split(" ").length, name = sheet?.classes[key - 1];
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[key];
  const work = step ? () => move(step) : name && /^[1-9]$/.test(key) ? () => mark(name) : event.ctrlKey || event.metaKey ? undo : {
    " ": toggle, u: undo, "/": () => byId("other").elements.name.focus(),
    z: () => (zoomed ? byId("zoom").close() : sheet && zoom(sheet.tiles[focus])),
    // A key that is held down must not confirm sheets unseen.
    enter: () => (zoomed ? byId("zoom").close() : event.repeat || confirm()),
  }[key.toLowerCase()];
  if (!work) return;
  event.preventDefault();
  work();
  if (zoomed && step) zoom(sheet.tiles[focus]);
});
// Or the button in focus would take the space as a click too.
addEventListener("keyup", (event) => event.key === " " && event.target.matches(".picture") && event.preventDefault());

byId("zoom").addEventListener("click", () => byId("zoom").close());
byId("zoom").addEventListener("close", () => sheet && byId("tiles").children[focus].firstChild.focus());
byId("confirm").addEventListener("click", confirm);
byId("undo").addEventListener("click", undo);
byId("other").addEventListener("submit", (event) => {
  event.preventDefault();
  const typed = event.target.elements.name.value.trim().toLowerCase(), names = sheet?.classes ?? [];
  const found = [names.filter((name) => name.toLowerCase() === typed), names.filter((name) => name.toLowerCase().includes(typed))].find((each) => each.length);
  showError(found?.length === 1 ? null : new Error(found ? `${found.length} classes match that: type more` : "no class matches that"));
  if (found?.length !== 1) return;
  event.target.reset();
  mark(found[0]);
});
byId("naming").addEventListener("submit", async (event) => {
  event.preventDefault();
  try {
    groupClass = (await post(`${project}/classes`, { name: event.target.elements.name.value })).name;
    showError(null);
    move(0);
  } catch (error) {
    showError(error);
  }
});

const release = () => post(`${project}/sheets/release`, { reader });

byId("back").href = address(project);
addEventListener("pagehide", () => release().catch(() => {}));
addEventListener("pageshow", (event) => event.persisted && location.reload());
try {
  byId("person").textContent = `Saved as ${(await get("../me")).name}`;
  await next();
} catch (error) {
  showError(error);
}
