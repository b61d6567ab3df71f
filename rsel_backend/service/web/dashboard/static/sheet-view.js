// Draws a sheet: its heading, its tiles, and the zoomed image.
import { address, byId, el, fill, framed, showText, spotQuery, taskLink } from "./page.js";
import { captionOf, isTileMarked, verdictOf, wasJudged } from "./sheet-marks.js";
import { WHY_LEFT } from "./sheet-notices.js";

const WORDS = {
  prelabels: ["", "Select each image of another class, and correct it. The small images are labelled examples."],
  group: ["Give this group a class", "Name it, and select any image that does not belong."],
  suspects: ["Labels that may be wrong", "Give each wrong one its class. The others are confirmed as they are."],
  ties: ["Annotators disagree", "Give each its class. Those that you leave stay tied."],
};

// The checksum keeps the browser from showing an image that the task had earlier.
export function picture(project, { task, spot, image }, large) {
  const query = [large && "large=true", spotQuery(spot), image !== undefined && `image=${image}`].filter(Boolean).join("&");
  return address(`${project}/tasks/${task}/thumbnail${query && "?"}${query}`);
}

export const examplesOf = (sheet) => sheet.examples.map((task, place) => ({ task, spot: sheet.example_spots[place] }));
export const tileBox = (place) => byId("tiles").children[place];

// `on` has what to do when the tile at a place is pressed, focused or zoomed, and when an example is pressed.
// Returns the tiles' images.
export function drawSheet(project, purpose, sheet, on) {
  byId("title").textContent = sheet ? sheet.label ?? WORDS[purpose][0] : "Sheets";
  byId("task").textContent = sheet ? sheet.prompt || WORDS[purpose][1] : "";
  byId("naming").hidden = !sheet || purpose !== "group";
  fill("examples", (sheet ? examplesOf(sheet) : []).map((each) =>
    el("img", { src: picture(project, each), alt: "A labelled example", onclick: () => on.example(each) })));
  const images = (sheet?.tiles ?? []).map((tile, place) => el("img", { src: picture(project, tile), alt: `Image ${place + 1}` }));
  byId("tiles").replaceChildren(...images.map((image, place) => el("div", { class: "tile" },
    el("button", { class: "picture", onclick: () => on.press(place), onfocus: () => on.focus(place) }, framed(image, sheet.tiles[place].drawn)),
    el("span", { class: "said" }),
    el("button", { class: "larger", tabindex: -1, "aria-label": "Zoom", onclick: () => on.zoom(place) }, "⤢"),
    // A sheet of pre-labels has no links, since Label Studio would show which image is the honeypot.
    purpose !== "prelabels" && el("span", { class: "open" }, taskLink(sheet, sheet.tiles[place].task, "Open ↗")))));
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
  });
}

export function drawZoom(project, sheet, tile, why) {
  const isExample = !sheet.tiles.includes(tile), odd = !isExample && isTileMarked(sheet, tile);
  const words = isExample ? `An example of ${sheet.label}` : wordsFor(sheet, tile, why) || verdictOf(sheet, tile) || "No class yet";
  fill("zoom", [
    framed(el("img", { src: picture(project, tile, true), alt: "" }), tile.drawn),
    el("p", { class: odd ? "said odd" : "said", role: "status" }, words),
  ]);
}
