// Adds classes to the label config and removes unused ones, for the dashboard and for sheets. `noun` is "class" or "tag".
import { agrees, ask, dialogHeading, openDialog } from "./dialog.js";
import { el, fill, get, post, reason } from "./page.js";

// Resolves to the class that the person means, which may be one that was there, or to null if they change their mind.
// It asks first if the name looks like a misspelling of another. With `alwaysAsk`, it asks before it adds any.
export async function addClass(project, typed, noun, { alwaysAsk = false } = {}) {
  const { name, listed, alike } = await post(`${project}/classes`, { name: typed, dry_run: true });
  if (listed) return name;
  if (alike.length || alwaysAsk) {
    const text = alike.length ? `“${name}” is spelt almost like ${alike.map((each) => `“${each}”`).join(" and ")}. Is it a new ${noun}?`
      : `The project has no ${noun} “${name}”. Add it?`;
    const chosen = await ask(text, [...alike.map((each) => `Use ${each}`), `Add ${name}`]);
    if (chosen !== alike.length) return alike[chosen] ?? null;
  }
  return (await post(`${project}/classes`, { name: typed })).name;
}

// Resolves to whether the config now has the choice.
export async function addNoneChoice(project) {
  if (!(await agrees("The label config has no choice “None of these”. Add it? Annotators will see it too.", "Add it"))) return false;
  await post(`${project}/classes/none`);
  return true;
}

// `onChange` is told the name, and whether the project has that class now.
export function editClasses(project, noun, onChange) {
  const say = (text) => document.getElementById("edit-note") && fill("edit-note", [text]);
  const attempt = (work) => work().then(list).catch((error) => say(reason(error)));
  const remove = (name) => attempt(async () => {
    await post(`${project}/classes/remove`, { name });
    onChange(name, false);
    say(`Removed ${name}.`);
  });
  const add = (event) => {
    event.preventDefault();
    attempt(async () => {
      const name = await addClass(project, event.target.elements.name.value, noun);
      if (name === null) return;
      event.target.reset();
      onChange(name, true);
      say(`The project has the ${noun} ${name}.`);
    });
  };
  async function list() {
    const names = await get(`${project}/classes/unused`);
    if (!dialog.open) return;
    fill("unused", names.map((name) => el("button", { "aria-label": `Remove ${name}`, onclick: () => remove(name) }, `Remove ${name}`)), "There is none.");
  }
  const dialog = openDialog(`Add or remove a ${noun}`, dialogHeading(`Add or remove a ${noun}`),
    el("form", { class: "row", onsubmit: add },
      el("input", { name: "name", required: "", maxlength: 200, pattern: ".*\\S.*", placeholder: `New ${noun}`, "aria-label": `Name of the ${noun}`, autofocus: "" }),
      el("button", {}, "Add")),
    el("h3", {}, `A ${noun} can be removed while no label has it`),
    el("div", { class: "row", id: "unused" }),
    el("p", { class: "row muted", id: "edit-note", role: "status" }));
  attempt(async () => {});
  return dialog;
}
