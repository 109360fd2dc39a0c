// All that the page knows, and the figures that follow from it. After changing `state`, call `redraw`.
//
// A mark is [label, box, mask], a row of the label table. Its box is null or [xmin, ymin, xmax, ymax].
// Its mask is "", the name of a file, or an outline: an array of runs, as in runs.js.

export const state = {
  // The server's.
  status: null, folder: "", table: "", names: [], groups: [], results: null, part: null,
  marks: new Map(), setup: { classes: [], good: null, several: false, dismissed: [] }, good: null,
  // This tab's.
  step: "label", tabs: { label: "alike", review: "asked", decide: "decide" }, hideLabelled: false, showMaps: true, tileSize: 132, hours: 8,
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

export const withClass = (...labels) => ({ ...state.setup, classes: [...new Set([...state.setup.classes, ...labels.filter(Boolean)])] });

// The class of good parts under a setup, as the server will find it.
export const goodOf = ({ classes, good }) => classes.find((label) => (good === null ? /^(good|ok)$/i.test(label) : label === good)) ?? null;

// The present name of one of the model's classes, which may have been renamed or merged since training.
export const nowCalled = (label, { renamed } = state.status) => (Object.hasOwn(renamed, label) ? renamed[label] : label);

// The labels of the whole image or, if it has none, those of its boxes: as `train` takes them.
export function labelsOf(name) {
  const marks = marksOf(name), whole = marks.filter(([, box]) => !box);
  return [...new Set((whole.length ? whole : marks).map(([label]) => label))];
}

// How many images each class has, how many are labelled, defective, or have a box or a mask (`located`), and whether any has several labels.
export const tally = memo(() => state.revision, () => {
  const counts = new Map(state.setup.classes.map((label) => [label, 0]));
  let labelled = 0, defective = 0, located = 0, several = state.setup.several;
  for (const name of state.names) {
    const marks = marksOf(name);
    if (!marks.length) continue;
    const whole = marks.filter(([, box]) => !box);
    labelled += 1;
    defective += marks.some(([label]) => label && label !== state.good);
    located += marks.some(([label, box, mask]) => (box || mask) && label !== state.good);
    several ||= whole.some(([label]) => label !== whole[0][0]) || whole[0]?.[0] === "";
    for (const label of new Set(marks.map(([each]) => each))) if (label) counts.set(label, (counts.get(label) ?? 0) + 1);
  }
  return { counts, labelled, defective, located, several };
});

// What the model says of an image: as held out if it was labelled, and otherwise its proposal.
export const answerFor = (name) => state.results?.held[name] ?? state.results?.proposals[name];

// The labels that accepting would give an image, or null. A class that has since been deleted is not brought back.
export function proposalFor(name) {
  const labels = state.marks.has(name) ? null : state.results?.proposals[name]?.labels;
  return labels?.every((label) => state.setup.classes.includes(label)) ? labels : null;
}

export const JOBS = { train: "Training", save: "Saving", time: "Timing", update: "Updating" };

// Why nothing can be saved, with how many changes wait; or "".
export const unanswered = () =>
  state.unreachable && (state.unsaved ? `Not saved yet: ${state.unsaved} ${state.unsaved === 1 ? "change" : "changes"}. Keep this page open. ` : "") + state.unreachable;

export const isBusy = () => !state.unreachable && state.status.job?.state === "running";

function canClassify() {
  const { counts } = tally();
  return [...counts.values()].filter(Boolean).length >= 2 || counts.get(state.good) > 0;
}

export const canDetect = () => tally().located > 0;
export const canTrain = () => canClassify() || canDetect();

// A detector leaves out the defects that have no box or mask, so it is the default only once half of them have one. Then it stays so.
export const detects = () =>
  canDetect() && (!canClassify() || (state.detect ?? (state.results?.detects || 2 * tally().located >= tally().defective)));
