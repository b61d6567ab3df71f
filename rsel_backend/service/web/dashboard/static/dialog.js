// Dialogs, and the questions that a page asks before it acts.
import { el } from "./page.js";

export const dialogHeading = (title) =>
  el("div", { class: "heading" }, el("h2", {}, title), el("button", { onclick: ({ target }) => target.closest("dialog").close() }, "Close"));

// The dialog is removed from the page when it closes.
export function openDialog(label, ...children) {
  const dialog = el("dialog", { "aria-label": label, onclose: () => dialog.remove() }, el("div", {}, ...children));
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

// Resolves to the index of the chosen answer, or to null. No answer has the focus, so a stray Enter gives none.
export function ask(text, answers) {
  let chosen = null;
  const choose = (place) => () => { chosen = place; dialog.close(); };
  const dialog = openDialog("Are you sure?", el("p", {}, text), el("div", { class: "row" },
    answers.map((answer, place) => el("button", { class: place ? "" : "primary", onclick: choose(place) }, answer)),
    el("button", { onclick: choose(null), autofocus: "" }, "Not now")));
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(chosen)));
}

export const agrees = async (text, yes) => (await ask(text, [yes])) !== null;
