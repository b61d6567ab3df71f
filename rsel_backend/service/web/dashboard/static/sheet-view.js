// Draws a sheet: its heading, its tiles, and the zoomed image.
import { byId, el, fill, framed, picture, showText, taskLink } from "./page.js";
import { captionOf, chosenAnswer, isTileMarked, verdictOf, wasJudged } from "./sheet-marks.js";
import { WHY_LEFT } from "./sheet-notices.js";

const WORDS = {
  prelabels: ["", "Select each image of another class, and correct it. The small images are labelled examples."],
  group: ["Give this group a class", "Name it, and select any image that does not belong."],
  suspects: ["Labels that may be wrong", "Give each wrong one its class. The others are confirmed as they are."],
  disputes: ["Disputes", "Choose the right answer for each image, or open its task. Those that you leave stay disputed."],
};

export const examplesOf = (sheet) => sheet.examples.map((task, place) => ({ task, spot: sheet.example_spots[place], outline: sheet.example_outlines?.[place] }));
export const tileBox = (place) => byId("tiles").children[place];

const shortName = (name) => name.split(/ \(|@/)[0];

// The answers that people gave to a disputed image. Where they are drawn, each has a picture of its own.
function answerButtons(project, sheet, tile, choose) {
  const isDrawn = tile.answers.some((each) => each.drawn.length);
  return el("div", { class: isDrawn ? "answers drawn" : "answers" }, tile.answers.map(({ subject, caption, people, drawn }, place) =>
    el("button", { "data-subject": subject, title: `${caption}: ${people.join(", ")}`, onclick: () => choose(subject) },
      isDrawn && framed(el("img", { src: picture(project, tile, true), alt: "" }), drawn),
      el("strong", {}, !sheet.takes_classes && el("kbd", {}, `${place + 1}`), caption),
      el("span", { class: "muted" }, people.map(shortName).join(", ")))));
}

// `on` has what to do when the tile at a place is pressed, focused, zoomed or given an answer, and when an example is pressed.
// Returns the tiles' images.
export function drawSheet(project, purpose, sheet, on) {
  const [title, task] = WORDS[purpose] ?? WORDS.disputes;
  byId("title").textContent = sheet ? sheet.label ?? title : purpose === "disputes" ? title : "Sheets";
  byId("task").textContent = sheet ? sheet.prompt || task : "";
  byId("tiles").classList.toggle("disputes", !!sheet?.tiles[0].answers);
  byId("naming").hidden = !sheet || purpose !== "group";
  fill("examples", (sheet ? examplesOf(sheet) : []).map((each) =>
    el("img", { src: picture(project, each), alt: "A labelled example", onclick: () => on.example(each) })));
  const images = (sheet?.tiles ?? []).map((tile, place) => el("img", { src: picture(project, tile), alt: `Image ${place + 1}` }));
  byId("tiles").replaceChildren(...images.map((image, place) => el("div", { class: "tile" },
    el("button", { class: "picture", onclick: () => on.press(place), onfocus: () => on.focus(place) }, framed(image, sheet.tiles[place].drawn)),
    el("span", { class: "said" }),
    el("button", { class: "larger", tabindex: -1, "aria-label": "Zoom", onclick: () => on.zoom(place) }, "⤢"),
    // A sheet of pre-labels has no links, since Label Studio would show which image is the honeypot.
    purpose !== "prelabels" && el("span", { class: "open" }, taskLink(sheet, sheet.tiles[place].task, "Open ↗")),
    sheet.tiles[place].answers && answerButtons(project, sheet, sheet.tiles[place], (subject) => on.answer(place, subject)))));
  document.querySelector("main").scrollTop = 0;
  return images;
}

// Returns a tile's caption. `why` is the reason, if any, that the sheet leaves it alone, and `state` is from `Watch`.
function wordsFor(sheet, tile, why, state) {
  if (why) return isTileMarked(sheet, tile) ? `${WHY_LEFT[why]}. You said ${captionOf(sheet, tile)}` : WHY_LEFT[why];
  return state === "failed" && !wasJudged(sheet, tile) ? "Not loaded" : captionOf(sheet, tile);
}

export function paintTiles(sheet, focus, left, watch) {
  sheet.tiles.forEach((tile, place) => {
    const box = tileBox(place), odd = isTileMarked(sheet, tile), text = wordsFor(sheet, tile, left[tile.task], watch.state(place));
    const classes = { odd, selected: sheet.marks.selected.includes(tile.task), focused: place === focus, left: tile.task in left };
    for (const [name, wanted] of Object.entries(classes)) box.classList.toggle(name, wanted);
    box.firstChild.setAttribute("aria-pressed", odd);
    showText(box.querySelector(".said"), text);
    for (const button of box.querySelectorAll(".answers button")) button.setAttribute("aria-pressed", button.dataset.subject === verdictOf(sheet, tile));
  });
}

export function drawZoom(project, sheet, tile, why) {
  const isExample = !sheet.tiles.includes(tile), odd = !isExample && isTileMarked(sheet, tile);
  const words = isExample ? `An example of ${sheet.label}` : wordsFor(sheet, tile, why) || verdictOf(sheet, tile) || (tile.answers ? "No answer chosen yet" : "No class yet");
  fill("zoom", [
    framed(el("img", { src: picture(project, tile, true), alt: "" }), chosenAnswer(sheet, tile)?.drawn ?? tile.drawn),
    el("p", { class: odd ? "said odd" : "said", role: "status" }, words),
  ]);
}
