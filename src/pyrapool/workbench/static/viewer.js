// One image, full screen: its pixels, its maps, its boxes and the model's findings.

import { get } from "./api.js";
import { BoxTool } from "./boxes.js";
import { moveCursor } from "./choosing.js";
import { onReplay } from "./editing.js";
import { accept, askForClass, label, setBoxes, unlabel } from "./labelling.js";
import { mapAddress, mapFor, shown, showsMaps } from "./sections.js";
import { Stage } from "./stage.js";
import { boxesOf, labelsOf, redraw, state, tally } from "./state.js";
import { $, counted, toast } from "./widgets.js";

// A finding that shares this much with a box (intersection over union) is that box.
const SAME_OBJECT = 0.3, HOVER_MILLISECONDS = 150;

// `map` is null for none, true for the most telling one, "" for the anomaly map, or a class.
export const viewer = { names: [], place: 0, isDrawing: false, chosen: -1, map: null, lastPen: null, found: [], searching: null, pixel: null };
export const stage = new Stage($("#viewer canvas"), (context) => tool.draw(context), () => redraw());
let hoverTimer, searched = null;

export function change(changes) {
  Object.assign(viewer, changes);
  redraw();
}

export function openViewer(names, place) {
  $("#viewer").showModal();
  change({ names, map: showsMaps() ? true : null });
  show(place);
}

export function show(place) {
  if (viewer.names[place] === undefined) return;
  stage.show(viewer.names[place]);
  change({ place, chosen: -1, pixel: null });
}

// A label moves on to the next image, so undoing it moves back.
onReplay((names) => $("#viewer").open && names.length === 1 && names[0] !== stage.name && show(viewer.names.indexOf(names[0])));

$("#viewer").onclose = () => {
  stage.showMap(null);
  search();
  if (shown().names.includes(stage.name)) moveCursor(shown().names.indexOf(stage.name));
};

// Asks for the model's findings in the open image. Those of a model that has seen no box are rough, so they wait for the box tool.
export async function search() {
  const { name } = stage, isWanted = $("#viewer").open && state.results && (state.results.detects || viewer.isDrawing);
  const wanted = isWanted ? `${state.results.trained} ${state.results.position} ${name}` : null;
  if (wanted === searched) return;
  searched = wanted;
  viewer.searching?.abort();
  change({ found: [], searching: wanted && new AbortController() });
  const found = wanted && await get("findings", { name }, viewer.searching.signal).catch(() => []);
  if (found && wanted === searched) change({ found, searching: null });
}

export function mapShown() {
  const label = !state.results || viewer.map === null ? null : viewer.map === true ? mapFor(stage.name) : viewer.map;
  return { label, url: label === null ? null : mapAddress(stage.name, label) };
}

function overlap(a, b) {
  const area = ([xmin, ymin, xmax, ymax]) => Math.max(0, xmax - xmin) * Math.max(0, ymax - ymin);
  const shared = area([Math.max(a[0], b[0]), Math.max(a[1], b[1]), Math.min(a[2], b[2]), Math.min(a[3], b[3])]);
  return shared / (area(a) + area(b) - shared);
}

// The model's findings that no box covers yet.
export const findings = () => viewer.found.filter(({ box }) => !boxesOf(stage.name).some(([, own]) => overlap(own, box) > SAME_OBJECT));

const isDefect = (name) => name && name !== state.good && state.setup.classes.includes(name);

// The class of the next box.
export const pen = () => [viewer.lastPen?.name === stage.name && viewer.lastPen.label, ...labelsOf(stage.name), viewer.lastPen?.label].find(isDefect) ?? "";

const askWhat = () => askForClass("What does the box show?", "Label");

export async function addBoxes(verb, items) {
  const { name } = stage, fallback = items.every((item) => isDefect(item.label)) ? "" : pen() || await askWhat();
  if (fallback === null) return;
  const added = items.map((item) => [isDefect(item.label) ? item.label : fallback, item.box, ""]), earlier = boxesOf(name);
  setBoxes(`${verb} ${counted(added.length, "box", "boxes")}`, name, [...earlier, ...added]);
  change({ chosen: added.length === 1 ? earlier.length : -1, lastPen: { name, label: added.at(-1)[0] } });
}

function changeBox(description, index, replace) {
  setBoxes(description, stage.name, boxesOf(stage.name).flatMap((mark, other) => (other === index ? replace(mark) : [mark])));
}

export function deleteBox(index) {
  changeBox("Deleted a box", index, () => []);
  change({ chosen: -1 });
}

// A class goes to the chosen box, or to the next box while drawing, and otherwise to the image.
export function giveClass(name) {
  if (name !== state.good && (viewer.chosen >= 0 || viewer.isDrawing)) {
    if (viewer.chosen >= 0) changeBox(`Labelled a box as ${name}`, viewer.chosen, ([, ...rest]) => [[name, ...rest]]);
    else label([], name); // Adds the class, if it is new.
    return change({ lastPen: { name: stage.name, label: name } });
  }
  label([stage.name], name);
  if (!tally().several && labelsOf(stage.name).includes(name)) show(viewer.place + 1);
}

export async function nameOne() {
  const name = await (viewer.chosen >= 0 ? askWhat() : askForClass(viewer.isDrawing ? "What does the next box show?" : "Label this image as…", "Label"));
  if (name) giveClass(name);
}

export function acceptLabel() {
  // Otherwise the image would be left without the boxes that are about to show.
  if (viewer.searching) return toast("The model is still looking at this image.");
  if (accept([stage.name]) && !viewer.isDrawing) show(viewer.place + 1);
}

export const acceptFindings = () => addBoxes("Accepted", findings());
export const toggleDrawing = () => change({ isDrawing: !viewer.isDrawing, chosen: -1 });
export const toggleContrast = () => stage.setContrast(!stage.contrast);

const remove = () => (viewer.chosen >= 0 ? deleteBox(viewer.chosen) : !viewer.isDrawing && unlabel([stage.name]));

export const viewerKeys = {
  arrowleft: () => show(viewer.place - 1),
  arrowright: () => show(viewer.place + 1),
  escape: () => (viewer.chosen >= 0 ? change({ chosen: -1 }) : $("#viewer").close()),
  "+": () => stage.zoomBy(2),
  "=": () => stage.zoomBy(2),
  "-": () => stage.zoomBy(0.5),
  delete: remove,
  backspace: remove,
  a: () => (findings().length ? acceptFindings() : acceptLabel()),
  b: toggleDrawing,
  c: toggleContrast,
  f: () => stage.fit(),
  m: () => change({ map: viewer.map === null ? true : null }),
  n: nameOne,
  class: giveClass,
};

function onHover(x, y) {
  const { name } = stage, isInside = x >= 0 && y >= 0 && x < stage.width && y < stage.height;
  clearTimeout(hoverTimer);
  change({ pixel: isInside ? { x, y } : null });
  hoverTimer = isInside && setTimeout(async () => {
    const facts = await get("facts", { name, x, y }).catch(() => null);
    if (facts && name === stage.name && viewer.pixel?.x === x && viewer.pixel.y === y) change({ pixel: { x, y, values: facts.values } });
  }, HOVER_MILLISECONDS);
}

export const tool = new BoxTool(stage, {
  findings, pen, onHover,
  get chosen() { return viewer.chosen; },
  get isDrawing() { return viewer.isDrawing; },
  onChoose: (chosen) => change({ chosen }),
  onAccept: (finding) => addBoxes("Accepted", [finding]),
  onBox: (index, box) => (index < 0 ? addBoxes("Drew", [{ box }]) : changeBox("Changed a box", index, ([name, , mask]) => [[name, box, mask]])),
});
