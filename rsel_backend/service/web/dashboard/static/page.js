// Users' text reaches the page through el() alone, as text nodes and attribute values. Plotly is given none of it.

export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}

export const byId = (id) => document.getElementById(id);
export const number = (value) => value.toLocaleString("en");
export const percent = (share) => `${Math.round(100 * share)}%`;
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

export function fill(id, children, whenEmpty) {
  const kept = children.flat().filter(Boolean);
  byId(id).replaceChildren(...(kept.length || !whenEmpty ? kept : [el("p", { class: "empty" }, whenEmpty)]));
}

// A page opened with a password in its address may not fetch relative to it.
export const address = (path) => new URL(path, location.origin + location.pathname).href;

async function answer(response) {
  if (!response.ok) {
    const { detail } = await response.json().catch(() => ({}));
    throw new Error(typeof detail === "string" ? detail : `The backend answered ${response.status}.`);
  }
  return response.json();
}

export const get = async (path) => answer(await fetch(address(path)));

let token;

export async function post(path, body = {}) {
  const send = () => fetch(address(path), {
    method: "POST", headers: { "Content-Type": "application/json", "X-Rsel-Token": token }, body: JSON.stringify(body), keepalive: true,
  });
  const response = token && (await send());
  if (response && response.status !== 403) return answer(response);
  token = await get("../token");  // a backend that has restarted has another
  return answer(await send());
}

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1).replace(/(?<![.?!])$/, ".");
export const reason = (error) => (error instanceof TypeError ? "The backend does not answer." : sentence(error.message));

const PALETTE = ["#4269d0", "#efb118", "#ff725c", "#3ca951", "#a463f2", "#6cc5b0", "#ff8ab7", "#9c6b4e", "#97bbf5",
  "#1b4f72", "#b5c421", "#c2185b", "#00838f", "#e67e22", "#5d4a9c", "#6b7c32"];
export const NO_LABEL = "#b4bac4";

export function classColour(code) {
  if (code < 0) return NO_LABEL;
  return PALETTE[code] ?? `hsl(${Math.round((code * 137.5) % 360)}, 62%, ${[38, 52, 66][code % 3]}%)`;
}

export const swatch = (colour) => el("span", { class: "swatch", style: `background: ${colour}` });
