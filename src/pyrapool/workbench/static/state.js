// All that the page knows, and the figures that follow from it. After changing `state`, call `redraw`.
//
// A mark is [label, box, mask], a row of the label table. Its box is null or [xmin, ymin, xmax, ymax].

export const state = {
  // The server's.
  status: null, folder: "", table: "", names: [], groups: [], results: null, part: null,
  marks: new Map(), setup: { classes: [], good: null, several: false }, good: null,
  // This tab's.
  step: "label", tabs: { label: "alike", review: "asked", decide: "decide" }, hideLabelled: false, showMaps: true, tileSize: 132,
  selected: new Set(), cursor: null, newGroups: null, position: 0, isSliding: false, smallestDefect: null, detect: null, unlabelled: null,
  dismissed: new Set(), unsaved: 0, failure: "", unreachable: "",
  // Grows whenever `marks`, `setup`, `names`, `groups` or `results` change.
  revision: 0,
};

const painters = [];
let isDue = false;

export const onRedraw = (painter) => painters.push(painter);

export function redraw(changes = {}) {
  Object.assign(state, changes);
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    if (state.status) painters.forEach((paint) => paint());
  });
}

export const revise = (changes = {}) => redraw({ ...changes, revision: state.revision + 1 });

// Gives a function that calls `compute` again only when `key()` has changed.
export function memo(key, compute) {
  let last, value;
  return () => {
    const now = JSON.stringify(key());
    if (now !== last) [last, value] = [now, compute()];
    return value;
  };
}

export const marksOf = (name) => state.marks.get(name) ?? [];
export const boxesOf = (name) => marksOf(name).filter(([, box]) => box);

// The labels of the whole image or, if it has none, those of its boxes: as `train` takes them.
export function labelsOf(name) {
  const marks = marksOf(name), whole = marks.filter(([, box]) => !box);
  return [...new Set((whole.length ? whole : marks).map(([label]) => label))];
}

// How many images each class has, how many are labelled, defective, boxed or masked, and whether any has several labels.
export const tally = memo(() => state.revision, () => {
  const counts = new Map(state.setup.classes.map((label) => [label, 0]));
  let labelled = 0, defective = 0, boxed = 0, masked = 0, several = state.setup.several;
  for (const name of state.names) {
    const marks = marksOf(name);
    if (!marks.length) continue;
    const whole = marks.filter(([, box]) => !box);
    labelled += 1;
    defective += marks.some(([label]) => label && label !== state.good);
    boxed += whole.length < marks.length;
    masked += marks.some(([, , mask]) => mask);
    several ||= whole.some(([label]) => label !== whole[0][0]) || whole[0]?.[0] === "";
    for (const label of new Set(marks.map(([each]) => each))) if (label) counts.set(label, (counts.get(label) ?? 0) + 1);
  }
  return { counts, labelled, defective, boxed, masked, several };
});

// What the model says of an image: as held out if it was labelled, and otherwise its proposal.
export const answerFor = (name) => state.results?.held[name] ?? state.results?.proposals[name];

// The labels that accepting would give an image, or null. A class that has since been renamed is not brought back.
export function proposalFor(name) {
  const labels = state.marks.has(name) ? null : state.results?.proposals[name]?.labels;
  return labels?.every((label) => state.setup.classes.includes(label)) ? labels : null;
}

export const JOBS = { train: "Training", save: "Saving", time: "Timing" };

export const isBusy = () => !state.unreachable && state.status.job?.state === "running";

export function canTrain() {
  const { counts } = tally();
  return [...counts.values()].filter(Boolean).length >= 2 || counts.get(state.good) > 0 || tally().boxed > 0;
}
