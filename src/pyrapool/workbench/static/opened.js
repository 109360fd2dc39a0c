// What the page knows of the open image: its stage, the tool in hand, its objects and the model's findings.
//
// An item is { id, label, box, mask }: an object that is stored, or a finding, which also has a `confidence`.

import { get } from "./api.js";
import { boxesIn, isDismissed, isSamePlace, isWithin } from "./marks.js";
import { Stage } from "./stage.js";
import { labelsOf, marksOf, nowCalled, redraw, state } from "./state.js";
import { inTurn } from "./sync.js";
import { $ } from "./widgets.js";

export const viewer = {
  names: [], place: 0, pixel: null,
  // Null for none, true for the most telling one, "" for the anomaly map, or a class.
  map: null,
  // `tool` is null or a key of TOOLS. `brush` is a width in screen pixels, and `corners` are those of an unfinished polygon.
  tool: null, brush: 14, corners: [], lastPen: null,
  // The id of an item.
  chosen: null,
  found: [], searching: null, searchProblem: "",
  // The image's mask files as objects: { of, marks, problem }. Until they arrive, it has only `of`.
  tracing: {},
};
export const stage = new Stage($("#viewer canvas"), () => {}, () => redraw());

export function change(changes) {
  Object.assign(viewer, changes);
  redraw();
}

let searched = null;

// Asks for the model's findings. Those of a model that has seen no box are rough, so they wait for a tool.
export async function search(again = false) {
  const { name } = stage, isWanted = $("#viewer").open && state.results && (state.results.detects || viewer.tool);
  const wanted = isWanted ? `${state.results.trained} ${state.results.position} ${name}` : null;
  if (wanted === searched && !again) return;
  searched = wanted;
  viewer.searching?.abort();
  const request = wanted && new AbortController();
  change({ found: [], searching: request, searchProblem: "" });
  if (!request) return;
  const outcome = await get("findings", { name }, request.signal).then((found) => ({ found }), (error) => ({ searchProblem: error.message }));
  if (viewer.searching === request) change({ ...outcome, searching: null });
}

const needsTracing = () => marksOf(stage.name).some(([, box, mask]) => mask && !(box && Array.isArray(mask)));
const tracingKey = () => JSON.stringify([stage.name, marksOf(stage.name)]);

// Asks for the objects in the image's mask files. The table keeps the files until one of the objects is changed.
export async function trace() {
  const { name } = stage, of = needsTracing() ? tracingKey() : undefined;
  if (of === viewer.tracing.of) return;
  change({ tracing: { of } });
  if (!of) return;
  const outcome = await inTurn(() => get("traced", { name })).then((marks) => ({ marks }), (error) => ({ problem: error.message }));
  if (viewer.tracing.of === of) change({ tracing: { of, ...outcome } });
}

export const isReady = () => stage.isReady && !(needsTracing() && !viewer.tracing.marks && !viewer.tracing.problem);

export const openMarks = () => (viewer.tracing.marks && viewer.tracing.of === tracingKey() ? viewer.tracing.marks : marksOf(stage.name));

const isDefect = (label) => Boolean(label) && label !== state.good && state.setup.classes.includes(label);
export const isFinding = (item) => "confidence" in item;
export const isOutline = (item) => Array.isArray(item.mask);

export const objects = () => boxesIn(openMarks()).map(([label, box, mask]) => ({ id: `${label} ${box}`, label, box, mask }));

// Tells whether an object says what a finding would. A finding is often looser than the object, or a piece of it.
export const covers = (object, { label, box }) =>
  isSamePlace(object.box, box) || ((label === object.label || !label) && (isWithin(object.box, box) || isWithin(box, object.box)));

// A finding of no class that the table has, such as an anomaly, has the label "".
export const allFindings = () => viewer.found.map((each, index) => {
  const label = nowCalled(each.label);
  return { ...each, id: `finding ${index} ${each.box}`, label: state.setup.classes.includes(label) ? label : "" };
});

// The findings that the user has not dealt with.
export function findings() {
  const own = objects();
  return allFindings().filter((each) => each.label !== state.good && !isDismissed(stage.name, each.box) && !own.some((object) => covers(object, each)));
}

export const items = () => [...objects(), ...findings()];
export const chosen = () => items().find(({ id }) => id === viewer.chosen);

// The class of the next object.
export const pen = () => [viewer.lastPen?.name === stage.name && viewer.lastPen.label, ...labelsOf(stage.name), viewer.lastPen?.label].find(isDefect) ?? "";

export const takePen = (label) => change({ lastPen: { name: stage.name, label } });
