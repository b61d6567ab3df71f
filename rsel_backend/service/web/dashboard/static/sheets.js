// Review many images at once. This joins the parts: the store has the sheets and their marks, the supply fetches them,
// the watch says which images were seen, and the outbox saves what is confirmed.
import { addClass, addNoneChoice, editClasses } from "./classes.js";
import { address, byId, count, el, fill, on, picture, reason, showText, sliced, where } from "./page.js";
import { watchDisputes } from "./sheet-disputes.js";
import { KEYED_CLASSES, listenToKeys } from "./sheet-keys.js";
import { asideWords, isTileMarked, toggled, undone, verdictsOf, wasJudged, withClass, withGroupClass, withoutClass } from "./sheet-marks.js";
import { newsOf, openStore } from "./sheet-notices.js";
import { isUnsaved, MOST_CONFIRMED } from "./sheet-store.js";
import { Supply } from "./sheet-supply.js";
import { drawSheet, drawZoom, examplesOf, paintTiles, tileBox } from "./sheet-view.js";
import { Watch } from "./sheet-watch.js";

const NONE = "None of these";
// A press of Confirm that follows another this soon is part of a double click, or of drumming on the key.
const DOUBLE_MILLISECONDS = 500;
const projectId = location.pathname.split("/").pop(), project = `../projects/${projectId}`;
const purpose = new URLSearchParams(location.search).get("purpose") ?? "prelabels";
const group = purpose === "group" ? new URLSearchParams(location.hash.slice(1)).get("tasks")?.match(/\d+/g)?.map(Number) ?? [] : [];
const source = `${sliced(`?purpose=${purpose}`)}${group.length ? `#tasks=${group}` : ""}`;
const NO_MORE = purpose === "prelabels"
  ? "There is nothing left for a sheet for now. Any images that still need a label are on other sheets, or at the front of Label Studio's queue: label those there."
  : purpose === "disputes" ? "There is no dispute for you to settle for now."
  : "There is nothing left to review here for now.";

const showError = (error) => showText(byId("error"), error && reason(error));

byId("back").href = address(sliced(project));
showText(byId("slice"), where.length && `Only ${where.join(" and ")}`);
addEventListener("hashchange", ({ newURL }) => newURL.includes("#tasks=") && location.reload());
addEventListener("pageshow", (event) => event.persisted && location.reload());
const { store, person } = await openStore(projectId, "notices", { isShown: (each) => each.source === source, onFault: showError });
showError(null);
byId("person").textContent = `Saved as ${person.name}`;
if (purpose === "disputes") watchDisputes(project, person, showError);

const supply = new Supply(store, project, source, { purpose, where, tasks: group, opened_for: person.id });
const watch = new Watch(document.querySelector("main"), paint);
// By name, whether the project has a class that this page has added or removed. The backend may take a while to notice.
const edited = new Map();
let sheet = null, focus = 0, example = null, nAdding = 0, pressedAt = -Infinity, lastGroupClass = null, preloaded = {};

const latest = () => supply.states.get(sheet.id) ?? sheet;
const left = () => latest().left;
const isZoomed = () => byId("zoom").open;
const isExampleZoomed = () => isZoomed() && !!example;
const hasNone = () => latest().none_fits || edited.get(NONE);

function classes() {
  const added = sheet.takes_classes ? [...edited.keys()].filter((name) => name !== NONE) : [];
  return [...new Set([...latest().classes, ...added])].filter((name) => edited.get(name) !== false);
}

// An image that does not load now still counts as seen if the person judged it earlier, when it had loaded.
function stateOf(place) {
  const tile = sheet.tiles[place], state = watch.state(place);
  return tile.task in left() ? "left" : state === "failed" && wasJudged(sheet, tile) ? "seen" : state;
}

// The places of the sheet's images, by their state.
const byState = () => Object.groupBy(sheet.tiles.keys(), stateOf);

const savable = () => sheet.tiles.filter((_, place) => !["left", "failed"].includes(stateOf(place)));

// Reads the store again. The sheet on screen stays for as long as it is open, unless `first` is to take its place.
function refresh(first = sheet?.id) {
  const open = supply.open(), earlier = sheet?.id;
  sheet = open.find((each) => each.id === first) ?? open[0] ?? null;
  if (sheet && !sheet.marks.earlier.length) sheet.marks.groupClass ??= lastGroupClass;
  if (sheet?.id !== earlier) {
    byId("zoom").close();
    focus = 0;
    watch.start(drawSheet(project, purpose, sheet, {
      press: (place) => { focus = place; toggle(); },
      focus: (place) => { focus = place; paint(); },
      zoom: (place) => { focus = place; zoom(); },
      answer: (place, subject) => { focus = place; choose(subject); },
      example: zoom,
    }));
    if (sheet) (purpose === "group" && !sheet.marks.groupClass ? byId("naming").elements.name : tileBox(0).firstChild).focus({ preventScroll: true });
  }
  const next = open.find((each) => each !== sheet);
  if (next && preloaded.id !== next.id) {
    preloaded = { id: next.id, images: [...examplesOf(next), ...next.tiles].map((each) => el("img", { src: picture(project, each) })) };
  }
  paint();
}

function paint() {
  const nDone = supply.confirmed().length, sheets = store.all();
  byId("tally").textContent = nDone ? `${nDone >= MOST_CONFIRMED ? "At least " : ""}${count(nDone, "sheet")} done` : "";
  byId("saving").textContent = sheets.some(isUnsaved) ? "Saving…" : nDone && !sheets.some((each) => newsOf(each).length) ? "All saved" : "";
  byId("undo").disabled = !sheet?.marks.earlier.length && !nDone;
  for (const id of ["choices", "confirm", "other", "edit", "hint"]) byId(id).hidden = !sheet;
  byId("empty").hidden = !!sheet;
  byId("empty").textContent = supply.fault ? `${reason(supply.fault)} This page keeps trying.`
    : supply.exhausted ? `${NO_MORE} This page keeps looking.` : "Looking for images…";
  if (!sheet) return;
  paintTiles(sheet, focus, left(), watch);
  paintChoices();
  paintConfirm();
  if (isZoomed()) drawZoom(project, sheet, example ?? sheet.tiles[focus], left()[sheet.tiles[focus].task]);
}

function paintChoices() {
  const button = (key, name, onclick) => el("button", { onclick, title: name }, el("kbd", {}, key), name);
  fill("listed", classes().map((name) => el("option", { value: name })));
  fill("choices", [
    classes().slice(0, KEYED_CLASSES).map((name, place) => button(`${place + 1}`, name, () => give(name))),
    sheet.none_fits !== null && button("N", NONE, giveNone),
    !sheet.opposite && button("Q", asideWords(sheet), () => give(null)),
  ]);
  byId("other").hidden = !sheet.takes_classes;
  byId("edit").textContent = `Add or remove a ${sheet.noun}…`;
}

function paintConfirm() {
  const { left: gone, failed, loading, showing, outside } = byState(), nSelected = sheet.marks.selected.length;
  const words = outside ? `Show ${outside.length} more` : `Confirm ${Object.keys(verdictsOf(sheet, savable()).labels).length}`;
  byId("confirm").firstChild.textContent = words;
  byId("confirm").setAttribute("aria-disabled", !outside && !!(loading || showing));
  byId("hint").textContent = [
    nSelected && `${nSelected} selected.${sheet.takes_classes ? " A class goes to all of them." : ""}`,
    loading && `Loading ${count(loading.length, "image")}…`,
    failed && `${count(failed.length, "image")} did not load, and will be left out.`,
    gone && `${count(gone.length, "image")} changed elsewhere meanwhile, and will be left as ${gone.length === 1 ? "it is" : "they are"}.`,
  ].filter(Boolean).join(" ");
}

function move(by) {
  if (!sheet) return;
  focus = Math.min(Math.max(focus + by, 0), sheet.tiles.length - 1);
  example = null;
  tileBox(focus).firstChild.focus({ preventScroll: true });
  tileBox(focus).firstChild.scrollIntoView({ block: "nearest" });
  paint();
}

// Another tab may have changed the sheet a moment ago. An action meant for one sheet never goes to the next.
function act(work) {
  const id = sheet?.id;
  refresh();
  if (!sheet || sheet.id !== id) return;
  try {
    showError(null);
    work();
  } catch (error) {
    showError(error);
  }
}

function mark(marks) {
  store.write("marks", sheet.id, marks);
  refresh();
  move(0);
}

const canMark = (place) => !(sheet.tiles[place].task in left()) && !["loading", "failed"].includes(watch.state(place));

// A class goes to all the selected tiles. If none is selected, or an image is zoomed, it goes to the one in focus.
function meantTiles() {
  const selected = isZoomed() ? [] : sheet.tiles.filter((tile) => sheet.marks.selected.includes(tile.task));
  return selected.length || isExampleZoomed() || !canMark(focus) ? selected : [sheet.tiles[focus]];
}

const toggle = () => act(() => {
  if (!isExampleZoomed() && (canMark(focus) || isTileMarked(sheet, sheet.tiles[focus]))) mark(toggled(sheet, sheet.tiles[focus]));
});

const give = (name) => act(() => meantTiles().length && mark(withClass(sheet, meantTiles(), name)));

// One of the answers that people gave goes to the image in focus alone. Choosing it again clears it.
const choose = (subject) => act(() => {
  const tile = sheet.tiles[focus];
  if (subject && canMark(focus)) mark(sheet.marks.given[tile.task] === subject ? toggled(sheet, tile) : withClass(sheet, [tile], subject));
});

function giveNth(place) {
  const answers = sheet?.tiles[focus].answers;
  if (answers && !sheet.takes_classes) choose(answers[place]?.subject);
  else if (sheet && place < classes().length) give(classes()[place]);
}

// The class goes to the images that were meant when it was asked for, whatever the person does while it is being added.
async function giveOnceAdded(adding) {
  const { id } = sheet, meant = meantTiles(), name = await whileAdding(adding);
  if (name) markSheet(id, (own) => withClass(own, meant, name));
}

// Confirm waits meanwhile, or the images would be saved without the class.
async function whileAdding(adding) {
  nAdding += 1;
  byId("adding").hidden = false;
  const name = await adding.catch(showError);
  byId("adding").hidden = !(nAdding -= 1);
  if (name) edited.set(name, true);
  return name;
}

function markSheet(id, change) {
  const own = store.get(id);
  if (own && !own.confirmed) store.write("marks", id, change(own));
  refresh();
  move(0);
}

function giveNone() {
  if (!sheet || sheet.none_fits === null || isExampleZoomed()) return;
  if (hasNone()) give(NONE);
  else giveOnceAdded(addNoneChoice(project).then((added) => added && NONE));
}

function zoom(anExample = null) {
  example = anExample;
  byId("zoom").showModal();
  paint();
}

function confirm() {
  const isDouble = performance.now() - pressedAt < DOUBLE_MILLISECONDS;
  pressedAt = performance.now();
  if (isDouble || nAdding) return;
  act(() => {
    const { loading, showing, outside } = byState();
    if (outside) return tileBox(outside[0]).scrollIntoView({ block: "start" });
    if (loading || showing) return;
    if (purpose === "group" && !sheet.marks.groupClass && !Object.keys(sheet.marks.given).length) throw new Error("give the group a class first");
    lastGroupClass = sheet.marks.groupClass;
    store.write("marks", sheet.id, { ...sheet.marks, earlier: [] });
    store.revise(sheet.id, verdictsOf(sheet, savable()));
    supply.exhausted = false;
    refresh();
    supply.refill();
  });
}

function undo() {
  refresh();
  if (sheet?.marks.earlier.length) return act(() => mark(undone(sheet)));
  const last = supply.confirmed().at(-1);
  if (!last) return;
  showError(null);
  store.revise(last.id);
  refresh(last.id);
}

listenToKeys({
  move, toggle, undo, giveNone, giveNth,
  setAside: () => sheet && !sheet.opposite && give(null),
  type: () => { byId("zoom").close(); byId("other").elements.name.focus(); },
  zoom: () => (isZoomed() ? byId("zoom").close() : sheet && zoom()),
  enter: () => (isZoomed() ? byId("zoom").close() : confirm()),
});

byId("zoom").addEventListener("click", () => byId("zoom").close());
byId("zoom").addEventListener("close", () => isZoomed() || document.activeElement.matches("input") || move(0));
byId("confirm").addEventListener("click", confirm);
// The second click of a double click would take back more than the person has seen.
byId("undo").addEventListener("click", ({ detail }) => detail > 1 || undo());
byId("edit").addEventListener("click", () => editClasses(project, sheet.noun, (name, isListed) => {
  edited.set(name, isListed);
  if (!isListed && lastGroupClass === name) lastGroupClass = null;
  if (!isListed) for (const each of supply.open()) store.write("marks", each.id, withoutClass(each, name));
  paint();
}).addEventListener("close", () => move(0)));

on("other", "submit", (fields, form) => {
  const typed = fields.name.value.trim(), names = [...classes(), ...(sheet.none_fits === null ? [] : [NONE])];
  const matching = (test) => names.filter((name) => test(name.toLowerCase(), typed.toLowerCase()));
  const found = [matching((name, part) => name === part), matching((name, part) => name !== NONE.toLowerCase() && name.includes(part))].find((each) => each.length);
  if (found?.length > 1) return showError(new Error(`${found.length} classes match that: type more`));
  form.reset();
  if (!found) giveOnceAdded(addClass(project, typed, sheet.noun, { alwaysAsk: true }));
  else if (found[0] === NONE) giveNone();
  else give(found[0]);
});

on("naming", "submit", async (fields) => {
  showError(null);
  const { id, noun } = sheet, name = await whileAdding(addClass(project, fields.name.value, noun));
  if (name) markSheet(id, (own) => withGroupClass(own, name));
});

for (const each of [store, supply]) each.addEventListener("change", () => refresh());
refresh();
