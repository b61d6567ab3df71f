// What a person's marks on a sheet mean, and how they change. A change returns new marks, which remember the old ones.
//
// `given` holds a class for each of some tasks, or null for one that is set aside. `selected` tasks wait for a class.
// An image that is neither keeps the label that it came with.
const ASIDE = { queue: "To the queue", draw: "Lacks an object", leave: "Left out" };

export const asideWords = (sheet) => sheet.opposite ?? ASIDE[sheet.aside];
export const isTileMarked = ({ marks }, { task }) => task in marks.given || marks.selected.includes(task);
// Whether the person has already judged an image: by a mark, or on a sheet that they confirmed and then undid.
export const wasJudged = (sheet, tile) => isTileMarked(sheet, tile) || tile.task in (sheet.verdicts?.labels ?? {});

// Returns a class, or null for an image that gets none.
export function verdictOf(sheet, tile) {
  const { given, selected, groupClass } = sheet.marks;
  if (!isTileMarked(sheet, tile)) return tile.label ?? groupClass;
  return (selected.includes(tile.task) ? null : given[tile.task]) ?? sheet.opposite;
}

// Which of the answers that people gave to a disputed image has been chosen, if any.
export const chosenAnswer = (sheet, tile) => tile.answers?.find((each) => each.subject === verdictOf(sheet, tile));

export function captionOf(sheet, tile) {
  const verdict = verdictOf(sheet, tile);
  if (isTileMarked(sheet, tile)) return chosenAnswer(sheet, tile)?.caption ?? verdict ?? asideWords(sheet);
  return sheet.label ? (tile.spot ? tile.note : "") : [verdict, tile.note].filter(Boolean).join(" → ");
}

// Returns what is saved when these tiles are confirmed.
export function verdictsOf(sheet, tiles) {
  const aside = tiles.filter((tile) => isTileMarked(sheet, tile) && verdictOf(sheet, tile) === null).map((tile) => tile.task);
  return {
    labels: Object.fromEntries(tiles.map((tile) => [tile.task, verdictOf(sheet, tile)]).filter(([, verdict]) => verdict !== null)),
    queued: sheet.aside === "queue" ? aside : [],
    undrawn: sheet.aside === "draw" ? aside : [],
  };
}

function changed({ earlier, ...marks }, change) {
  const now = structuredClone(marks);
  change(now);
  return { ...now, earlier: JSON.stringify(now) === JSON.stringify(marks) ? earlier : [...earlier, marks] };
}

// Selects an image, or clears its mark.
export const toggled = (sheet, tile) => changed(sheet.marks, (marks) => {
  marks.selected = isTileMarked(sheet, tile) ? marks.selected.filter((task) => task !== tile.task) : [...marks.selected, tile.task];
  delete marks.given[tile.task];
});

export const withClass = (sheet, tiles, name) => changed(sheet.marks, (marks) => {
  for (const { task, label } of tiles) {
    if (name !== null && name === label) delete marks.given[task];
    else marks.given[task] = name;
    marks.selected = marks.selected.filter((each) => each !== task);
  }
});

export const withGroupClass = (sheet, name) => changed(sheet.marks, (marks) => (marks.groupClass = name));

// Images that had a class which is gone are selected again, so that none falls back to its pre-label.
export const withoutClass = (sheet, name) => changed(sheet.marks, (marks) => {
  for (const task of Object.keys(marks.given).filter((each) => marks.given[each] === name)) {
    delete marks.given[task];
    marks.selected.push(+task);
  }
  if (marks.groupClass === name) marks.groupClass = null;
});

export const undone = ({ marks: { earlier } }) => ({ ...earlier.at(-1), earlier: earlier.slice(0, -1) });
