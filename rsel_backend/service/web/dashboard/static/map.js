// The pool as a WebGL scatter plot.
import { explain, project, thumbnail } from "./cards.js";
import { NO_LABEL, byId, classColour, el, fill, get, number, percent, sliced, swatch } from "./page.js";

const ORIGINS = ["no label yet", "pre-label", "accepted", "labelled by a person", "in an audit, so its pre-label is hidden"];
const PERSON = 3, AUDIT = 4;
const SCALES = {
  confidence: { colours: ["#d7301f", "#fdae61", "#a6c8e8", "#2b5ca8"], ends: ["Unsure", "Sure"] },
  novelty: { colours: ["#d5dbe3", "#a6c8e8", "#a463f2", "#5b0f8f"], ends: ["Like a known class", "Like none"] },
};
const HOVER_MILLISECONDS = 60;

let pool = null, focus = null, hoverTimer = null;

// Colours go to Plotly as numbers on a scale, which it handles far faster than a string for each point.
function colouring(by) {
  if (!pool.origins.some(Boolean)) return { values: pool.labels, cmin: -1, cmax: 0, colorscale: [[0, NO_LABEL], [1, NO_LABEL]] };
  if (by !== "labels") {
    const { colours } = SCALES[by];
    return { values: pool[by], cmin: 0, cmax: 1, colorscale: colours.map((colour, i) => [i / (colours.length - 1), colour]) };
  }
  const n = pool.classes.length;
  const shade = (code) => (focus === null || code === focus ? classColour(code) : "#e4e7ec");
  return { values: pool.labels, cmin: -1, cmax: n - 1, colorscale: Array.from({ length: n + 1 }, (_, i) => [i / n, shade(i - 1)]) };
}

function drawLegend(by) {
  if (!pool.origins.some(Boolean)) return fill("legend", [], "Colours come with the first labels.");
  if (by !== "labels") {
    const { colours, ends } = SCALES[by];
    const ramp = el("div", { class: "ramp", style: `background: linear-gradient(to right, ${colours.join(", ")})` });
    return fill("legend", [el("div", { class: "scale" }, ramp, el("span", {}, ends[0]), el("span", {}, ends[1]))]);
  }
  fill("legend", pool.classes.map((label, code) => el("button", {
    title: label, "aria-pressed": code === focus, onclick: () => { focus = code === focus ? null : code; paint(); },
  }, swatch(classColour(code)), label)));
}

async function paint() {
  const by = document.querySelector("#colour-by :checked").value;
  const { values, ...scale } = colouring(by);
  const size = Math.max(2.5, Math.min(9, 240 / Math.sqrt(pool.tasks.length)));
  const trace = (points, marker) => ({
    type: "scattergl", mode: "markers", hoverinfo: "none", meta: { points },
    x: Float32Array.from(points, (i) => pool.x[i]), y: Float32Array.from(points, (i) => pool.y[i]),
    marker: { color: Float32Array.from(points, (i) => values[i]), ...scale, ...marker },
  });
  const all = Array.from(pool.tasks.keys());
  const people = all.filter((i) => pool.origins[i] === PERSON);
  const axis = { visible: false };
  drawLegend(by);
  await Plotly.react("map", [
    trace(all.filter((i) => pool.origins[i] < PERSON), { size, opacity: 0.8 }),
    trace(all.filter((i) => pool.origins[i] === AUDIT), { size: size + 1, symbol: "diamond", color: NO_LABEL, line: { color: "#1a8549", width: 1 } }),
    trace(people, { size: size + (people.length < all.length / 4 ? 3 : 1), line: { color: "#1c2330", width: 1 } }),
  ], {
    showlegend: false, margin: { l: 0, r: 0, t: 0, b: 0 }, xaxis: { ...axis }, yaxis: { ...axis },
    dragmode: "zoom", hovermode: "closest", uirevision: pool.n_all,
  }, { displayModeBar: false, responsive: true, showTips: false });
}

const pointOf = ({ points: [point] }) => point.data.meta.points[point.pointIndex];

function showHover(found) {
  const i = pointOf(found), hover = byId("hover"), { clientX, clientY } = found.event;
  clearTimeout(hoverTimer);
  hoverTimer = setTimeout(() => {
    const sure = pool.origins[i] === 1 ? `, ${percent(pool.confidence[i])} sure` : "";
    fill("hover", [thumbnail(pool.tasks[i]), el("strong", {}, pool.classes[pool.labels[i]]), el("span", { class: "muted" }, ORIGINS[pool.origins[i]] + sure)]);
    hover.hidden = false;
    hover.style.left = `${clientX + hover.offsetWidth + 28 > innerWidth ? Math.max(0, clientX - hover.offsetWidth - 14) : clientX + 14}px`;
    hover.style.top = `${Math.min(clientY + 14, innerHeight - hover.offsetHeight - 8)}px`;
  }, HOVER_MILLISECONDS);
}

function hideHover() {
  clearTimeout(hoverTimer);
  byId("hover").hidden = true;
}

export async function drawMap() {
  const found = await get(sliced(`${project.id}/map`));
  byId("map-frame").hidden = byId("colour-by").hidden = !found.tasks.length;
  if (!found.tasks.length) return fill("map-note", [found.classes ? "This slice has no image to draw." : "The map is drawn after the first round."]);
  const first = pool === null;
  pool = found;
  await paint();
  const part = pool.tasks.length < 0.99 * pool.n_all ? `A random ${number(pool.tasks.length)} of ${number(pool.n_all)} images. ` : "";
  fill("map-note", [`${part}Similar images lie together, and those with a ring are labelled by people. ${pool.origins.includes(AUDIT) ? "Grey diamonds are in an audit. " : ""}Drag to zoom, and double-click to go back.`]);
  if (!first) return;
  byId("map").on("plotly_hover", showHover);
  byId("map").on("plotly_unhover", hideHover);
  byId("map").on("plotly_click", (point) => { hideHover(); explain(pool.tasks[pointOf(point)]); });
  byId("colour-by").addEventListener("change", paint);
}
