// Notices about a person's other sheets. The dashboard and the sheets page both show them until they are dismissed.
import { count, el, fill, get, taskLink } from "./page.js";
import { Outbox } from "./sheet-outbox.js";
import { isMarked, isOpen, isUnsaved, isUnsent, SheetStore } from "./sheet-store.js";

const RETRY_MILLISECONDS = 2000;
export const WHY_LEFT = {
  answered: "Answered elsewhere meanwhile",
  skipped: "Skipped in Label Studio meanwhile",
  drafted: "Someone has a draft of it",
  changed: "Deleted or replaced meanwhile",
  sampled: "Drawn for an audit meanwhile",
  unlisted: "Its class was removed",
};

const listed = (items) => items.flatMap((each, place) => [place ? ", " : "", each].flat());

// Returns sentences about a sheet, each as the children of an element.
export function newsOf(sheet) {
  const { confirmed, marks, reply, verdicts } = sheet, news = [];
  if (sheet.dismissed === sheet.revision) return news;
  if (reply.refusal && (!confirmed || reply.gone)) news.push([`A sheet was not saved. ${reply.refusal}`, !reply.gone && " It is open again, with its marks."]);
  // Images that the sheet had already shown as left out need no notice.
  const left = Object.entries(isUnsent(sheet) ? {} : reply.left)
    .filter(([task, why]) => (confirmed ? task in verdicts.labels || verdicts.queued.includes(+task) : why === "drafted"));
  for (const [why, words] of Object.entries(WHY_LEFT)) {
    const links = left.filter((each) => each[1] === why).map(([task]) => [taskLink(sheet, task), marks.given[task] && ` (you said ${marks.given[task]})`]);
    if (links.length) news.push([`${words}, so ${count(links.length, "verdict")} could not be ${confirmed ? "saved" : "taken back"}: `, ...listed(links), "."]);
  }
  if (confirmed && verdicts.undrawn.length) {
    news.push(["Draw the missing objects in Label Studio, and press Update there: ", ...listed(verdicts.undrawn.map((task) => taskLink(sheet, task))), "."]);
  }
  return news;
}

function notices(store, outbox, project, isShown) {
  const sheets = store.all(), unsent = sheets.filter(isUnsent).length, unsaved = sheets.filter(isUnsaved).length;
  const waiting = Map.groupBy(sheets.filter((each) => isOpen(each) && isMarked(each) && !isShown(each)), (each) => each.source);
  return [
    outbox.fault && unsaved && el("p", { class: "notice failed" }, `${outbox.fault} `, unsent
      ? `This browser keeps ${count(unsent, "sheet")}, and will save ${unsent === 1 ? "it" : "them"} as soon as it can.`
      : "It has your verdicts, and will write them to Label Studio when it is back."),
    sheets.filter((each) => newsOf(each).length).map((sheet) => el("p", { class: "notice", "data-sheet": `${sheet.id} ${sheet.revision}` },
      newsOf(sheet).flatMap((sentence) => [...sentence, " "]),
      el("button", { onclick: () => store.write("dismissed", sheet.id, sheet.revision) }, "Dismiss"))),
    [...waiting].map(([source, own]) => el("p", { class: "notice" }, `You have marks on ${count(own.length, "sheet")} that you have not confirmed. `,
      el("a", { href: `../sheets/${project}${source}` }, "Go on with them"))),
  ];
}

// If nobody is logged in this never resolves, since opening a link loads the page again.
function whoIsLoggedIn(onFault) {
  return new Promise(function attempt(resolve) {
    get("../me").then(resolve, (error) => {
      onFault(error);
      if (![401, 403].includes(error.status)) setTimeout(attempt, RETRY_MILLISECONDS, resolve);
    });
  });
}

// Opens the store of whoever is logged in, starts to send what it holds, and keeps the element `id` up to date.
// `isShown` says whether a sheet belongs to this page, and `onFault` is called while the backend cannot say who is logged in.
export async function openStore(project, id, { isShown = () => false, onFault = () => {} } = {}) {
  const person = await whoIsLoggedIn(onFault);
  const store = new SheetStore(project, person.id), outbox = new Outbox(store, `../projects/${project}`);
  const draw = () => fill(id, notices(store, outbox, project, isShown));
  for (const each of [store, outbox]) each.addEventListener("change", draw);
  draw();
  return { store, person };
}
