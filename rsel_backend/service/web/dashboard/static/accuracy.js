// Three estimates of accuracy by round, each with a note on how it is measured.
import { byId, count, el, fill, number, percent, swatch } from "./page.js";

const MODEL = "#4269d0", PICKS = "#8b93a1", AUDIT = "#1a8549";
// With fewer labelled picks, the interval fills the chart.
const LEAST_PICKS = 4;

function measured(x, results, name, marker, width) {
  return {
    x, y: results.map((each) => each.value), mode: "markers", marker,
    text: results.map((each) => `${name}: ${percent(each.value)} of ${each.n} (${percent(each.low)} to ${percent(each.high)})`),
    hoverinfo: "text",
    error_y: {
      array: results.map((each) => each.high - each.value), arrayminus: results.map((each) => each.value - each.low),
      color: marker.color, thickness: width, width: 0,
    },
  };
}

export function drawAccuracy({ rounds, audits, model_error }) {
  byId("no-rounds").hidden = rounds.length > 0;
  byId("accuracy").hidden = byId("accuracy-notes").hidden = !rounds.length;
  if (!rounds.length) return;
  const expected = rounds.filter((each) => each.expected !== null);
  const picked = rounds.filter((each) => each.picks?.n >= LEAST_PICKS), audited = audits.filter((each) => each.checked);
  const x = expected.map((each) => each.number);
  const interval = (each) => each.interval ?? [Math.max(0, each.expected - model_error), Math.min(1, each.expected + model_error)];
  const edge = (side) => expected.map((each) => interval(each)[side]);
  Plotly.react("accuracy", [
    { x, y: edge(0), mode: "lines", line: { width: 0 }, hoverinfo: "skip" },
    { x, y: edge(1), mode: "lines", line: { width: 0 }, hoverinfo: "skip", fill: "tonexty", fillcolor: `${MODEL}26` },
    measured(picked.map((each) => each.number), picked.map((each) => each.picks), "Picks", { color: PICKS, size: 6 }, 1),
    {
      x, y: expected.map((each) => each.expected), mode: "lines+markers", line: { color: MODEL, width: 2.5 }, marker: { size: 6 }, hoverinfo: "text",
      text: expected.map((each) => `About ${percent(each.expected)}, from ${count(each.n_labels, "label")}`),
    },
    measured(audited.map((each) => each.round + 0.15), audited.map((each) => each.checked), "Audit", { color: AUDIT, size: 12, symbol: "diamond" }, 3),
  ], {
    showlegend: false, margin: { l: 44, r: 8, t: 8, b: 40 }, font: { family: "system-ui, sans-serif", color: "#5b6472" },
    xaxis: { title: { text: "Round" }, dtick: Math.ceil(rounds.length / 10), fixedrange: true, showgrid: false, zeroline: false },
    yaxis: { range: [0, 1.03], tickformat: ".0%", fixedrange: true, gridcolor: "#eceef2", zeroline: false },
  }, { displayModeBar: false, responsive: true });

  const last = audited.at(-1), now = expected.at(-1);
  const note = (colour, title, text) => el("li", {}, swatch(colour), el("strong", {}, title), ` ${text}`);
  fill("accuracy-notes", [
    note(MODEL, now ? `The model's estimate: ${percent(now.expected)} (${interval(now).map(percent).join(" to ")}).` : "The model's estimate.",
      !now?.interval ? "Its mean confidence in the tasks that are left. It is unchecked."
        : now.n_labels ? "Its mean confidence in the tasks that are left, calibrated on held-out labels. The band is a 95% interval."
          : "From the class names alone. No label has checked them yet."),
    note(PICKS, "Picks whose pre-label people kept.",
      "Picks are the hard cases, which lowers this figure. Seeing a pre-label sways people, which raises it. Bars are 95% intervals."),
    note(AUDIT, last ? `Audit: ${percent(last.checked.value)} of ${number(last.checked.n)}.` : audits.some((each) => each.by_plan) ? "A plan's sample is not shown." : "No audit yet.",
      !last && audits.some((each) => each.by_plan) ? "It favours uncertain pre-labels, so the share that is right would mislead." : last && last.checked.n < last.size
        ? `A random sample, labelled blind. ${number(last.size - last.checked.n)} of its tasks ${last.size - last.checked.n === 1 ? "has" : "have"} no label, and may be the harder ones.`
        : `An audit is a random sample${last?.excluded.length ? " of the classes not left out" : ""}, labelled with the pre-labels hidden. Only this measure is unbiased.`),
  ]);
}
