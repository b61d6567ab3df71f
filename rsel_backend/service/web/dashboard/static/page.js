// Users' text reaches the page through el() alone, as text nodes and attribute values. Plotly is given none of it.
import "./login.js";

export function el(tag, attributes = {}, ...children) {
  const element = ["svg", "path"].includes(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}

export const byId = (id) => document.getElementById(id);
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
export const progressBar = ({ done, total }) => el("progress", total ? { value: done, max: total } : {});
export const taskLink = ({ studio }, task, text = `#${task}`) =>
  el("a", { href: `${studio}?task=${task}`, target: "_blank", rel: "noreferrer", title: "Open in Label Studio" }, text);
export const showText = (box, text) => Object.assign(box, { textContent: text || "", hidden: !text });
export const number = (value) => value.toLocaleString("en");
export const percent = (share) => `${Math.round(100 * share)}%`;
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

export const table = (headings, rows) => el("table", {},
  el("thead", {}, el("tr", {}, headings.map((name) => el(name ? "th" : "td", {}, name)))),
  el("tbody", {}, rows.map((cells) => el("tr", {}, ...cells))));
export const interval = ({ value, low, high }) =>
  (value === null ? `${Math.round(100 * low)} to ${percent(high)}` : `${percent(value)} (${Math.round(100 * low)} to ${Math.round(100 * high)})`);

// A measured share is never shown without its interval and its counts.
export function measuredCell(share) {
  if (!share) return el("td", {}, "–");
  const counts = `${share.n === share.n_images ? "" : `${number(share.n)} in `}${count(share.n_images, "image")}`;
  return el("td", {}, interval(share), el("div", { class: "muted" }, `of ${counts}`));
}

// The page's address holds the conditions on fields that it is filtered by, such as line=A.
export const where = new URLSearchParams(location.search).getAll("where");
export const sliced = (path, conditions = where) =>
  conditions.length ? `${path}${path.includes("?") ? "&" : "?"}${new URLSearchParams(conditions.map((each) => ["where", each]))}` : path;

// Calls `work` in place of the browser's own action. For a form, `work` is given the fields and the form.
export const on = (id, type, work) => byId(id).addEventListener(type, (event) => {
  event.preventDefault();
  work(event.target.elements, event.target);
});

const FOCUSABLE = "a[href], button, input, select, [tabindex]";

// Replaces an element's children. Unchanged ones stay in place, and the focus and all scroll positions are kept.
export function fill(id, children, whenEmpty) {
  const box = byId(id), old = [...box.childNodes], given = children.flat().filter(Boolean);
  const wanted = (given.length || !whenEmpty ? given : [el("p", { class: "empty" }, whenEmpty)])
    .map((each, i) => (each instanceof Node && old[i]?.isEqualNode(each) ? old[i] : each));
  if (wanted.length === old.length && wanted.every((each, i) => each === old[i])) return;
  const focusable = () => [...box.querySelectorAll(FOCUSABLE)], lists = () => [box, ...box.querySelectorAll("[tabindex]")];
  const focused = document.activeElement, place = focusable().indexOf(focused), scrolled = lists().map((each) => each.scrollTop);
  const anchor = scrollY > 0 && [...document.querySelectorAll("section")].find((each) => each.getBoundingClientRect().bottom > innerHeight / 2);
  const top = anchor && anchor.getBoundingClientRect().top;
  box.replaceChildren(...wanted);
  lists().forEach((each, i) => (each.scrollTop = scrolled[i] ?? 0));
  if (anchor) scrollBy(0, anchor.getBoundingClientRect().top - top);
  if (place < 0) return;
  const now = focusable(), same = now.find((each) => each === focused) ?? now.find((each) => each.isEqualNode(focused));
  if (!now.length) box.tabIndex = -1;
  (same ?? now[place] ?? now.at(-1) ?? box).focus({ preventScroll: true });
}

// A page opened with a password in its address may not fetch relative to it.
export const address = (path) => new URL(path, location.origin + location.pathname).href;

async function answer(response) {
  if (!response.ok) {
    const { detail } = await response.json().catch(() => ({}));
    if (!detail && [502, 503, 504].includes(response.status)) throw new TypeError();  // A proxy is answering for a backend that is down.
    throw Object.assign(new Error(typeof detail === "string" ? detail : `The backend answered ${response.status}.`), { status: response.status });
  }
  return response.json();
}

export const get = async (path, options) => answer(await fetch(address(path), options));

let token;

export async function post(path, body = {}) {
  const send = () => fetch(address(path), {
    method: "POST", headers: { "Content-Type": "application/json", "X-Rsel-Token": token }, body: JSON.stringify(body), keepalive: true,
  });
  const response = token && (await send());
  if (response && response.status !== 403) return answer(response);
  token = await get("../token");  // The token changes when the backend restarts.
  return answer(await send());
}

const JOB_MILLISECONDS = 400;

// Gives `show` the progress of a project's job until it ends, starts any download that it made, and returns its outcome.
export async function follow(project, job, show) {
  while (job?.running) {
    show([`${job.doing}…`, progressBar(job)]);
    await sleep(JOB_MILLISECONDS);
    job = await get(`${project}/job`);
  }
  if (!job) throw new Error("the backend was restarted meanwhile. Press the button again to go on");
  if (job.error) throw new Error(job.error);
  show([job.outcome.message]);
  if (job.outcome.download) el("a", { href: address(`${project}/export`), download: "" }).click();
  return job.outcome;
}

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1).replace(/(?<![.?!])$/, ".");
export const isUnreachable = (error) => error instanceof TypeError || error.name === "TimeoutError";
export const reason = (error) => (isUnreachable(error) ? "The backend is stopped, or does not answer." : sentence(error.message));

const PALETTE = ["#4269d0", "#efb118", "#ff725c", "#3ca951", "#a463f2", "#6cc5b0", "#ff8ab7", "#9c6b4e", "#97bbf5",
  "#1b4f72", "#b5c421", "#c2185b", "#00838f", "#e67e22", "#5d4a9c", "#6b7c32"];
export const NO_LABEL = "#b4bac4";

export function classColour(code) {
  if (code < 0) return NO_LABEL;
  return PALETTE[code] ?? `hsl(${Math.round((code * 137.5) % 360)}, 62%, ${[38, 52, 66][code % 3]}%)`;
}

export const spotQuery = (spot, outline) => [...(spot ?? []).map((edge) => `spot=${edge}`), ...(outline ? [`outline=${outline}`] : [])].join("&");

// The checksum keeps the browser from showing an image that the task had earlier.
export function picture(project, { task, spot, outline, image }, large) {
  const query = [large && "large=true", spotQuery(spot, outline), image !== undefined && `image=${image}`].filter(Boolean).join("&");
  return address(`${project}/tasks/${task}/thumbnail${query && "?"}${query}`);
}

// A sheet that an earlier release left in local storage has a box's four edges in place of a path.
const pathOf = (shape) => (shape.length === 1 ? shape[0] : `M${shape[0]} ${shape[1]}H${shape[2]}V${shape[3]}H${shape[0]}Z`);

// Draws outlines over an image. Each is a class's code and an SVG path, in fractions of the image.
export function framed(image, outlines) {
  if (!outlines?.length) return image;
  const paths = outlines.map(([code, ...shape]) => el("path", { d: pathOf(shape), stroke: classColour(code) }));
  const overlay = el("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": "true" }, paths);
  return el("span", { class: "frame" }, el("span", {}, image, overlay));
}

export const swatch = (colour) => el("span", { class: "swatch", style: `background: ${colour}` });
