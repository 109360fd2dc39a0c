// One image, full screen: going from image to image, and what the keys do there.

import { get } from "./api.js";
import { moveCursor } from "./choosing.js";
import { onReplay, redo, undo } from "./editing.js";
import { accept, askForClass, label, unlabel } from "./labelling.js";
import { acceptFindings, askWhat, canMark, relabel, remove } from "./objects.js";
import { change, chosen, findings, isFinding, items, pen, search, stage, takePen, viewer } from "./opened.js";
import { drawCorners, drawItem, drawRing } from "./overlay.js";
import { Pointer } from "./pointer.js";
import { mapAddress, mapFor, shown, showsMaps } from "./sections.js";
import { labelsOf, proposalFor, state, tally } from "./state.js";
import { TOOLS, brushRadius, closePolygon, plan, setBrush, takeTool } from "./tools.js";
import { $, toast } from "./widgets.js";

const HOVER_MILLISECONDS = 150;
let hoverTimer, hovered = null;

export function openViewer(names, place) {
  $("#viewer").showModal();
  change({ names, map: showsMaps() ? true : null });
  show(place);
}

// Each image opens with no tool in hand, so that a drag moves it and a digit labels it.
export function show(place) {
  if (viewer.names[place] === undefined) return;
  stage.show(viewer.names[place]);
  change({ place, chosen: null, tool: null, corners: [], pixel: null });
}

// A label moves on to the next image, so undoing it moves back.
onReplay((names) => $("#viewer").open && names.length === 1 && names[0] !== stage.name && show(viewer.names.indexOf(names[0])));

$("#viewer").onclose = () => {
  stage.showMap(null);
  search();
  if (shown().names.includes(stage.name)) moveCursor(shown().names.indexOf(stage.name));
};

export function mapShown() {
  const label = !state.results || viewer.map === null ? null : viewer.map === true ? mapFor(stage.name) : viewer.map;
  return { label, url: label === null ? null : mapAddress(stage.name, label) };
}

// A class goes to the chosen item, or to the next object while a tool is in hand, and otherwise to the image.
export function giveClass(name) {
  if ((chosen() || viewer.tool) && !canMark(name)) return;
  if (chosen()) return relabel(chosen(), name);
  if (viewer.tool) {
    label([], name); // Adds the class, if it is new.
    return takePen(name);
  }
  if (label([stage.name], name) && !tally().several && labelsOf(stage.name).includes(name)) show(viewer.place + 1);
}

export async function nameOne() {
  const name = await (chosen() ? askWhat() : viewer.tool ? askWhat("What does the next mark show?") : askForClass("Label this image as…", "Label"));
  if (name) giveClass(name);
}

// A detector's defects are its findings, so the only label that it offers is that of a good part.
export const offersLabel = () =>
  Boolean(proposalFor(stage.name)) && !(state.results.detects && (viewer.found.length > 0 || proposalFor(stage.name)[0] !== state.good));

export function acceptLabel() {
  // Otherwise the image would be left without the boxes that are about to show.
  if (viewer.searching) return toast("The model is still looking at this image.");
  if (viewer.searchProblem || !offersLabel()) return toast("There is nothing to accept here. Give the image its class, or go on with →.");
  accept([stage.name]);
  if (!viewer.tool) show(viewer.place + 1);
}

function acceptOffer() {
  const found = chosen() && isFinding(chosen()) ? [chosen()] : findings();
  found.length ? acceptFindings(found) : acceptLabel();
}

export const toggleContrast = () => stage.setContrast(!stage.contrast);
const takeCornerBack = () => change({ corners: viewer.corners.slice(0, -1) });
export const stepBack = () => (viewer.corners.length ? takeCornerBack() : undo());

function onDelete() {
  if (viewer.corners.length) takeCornerBack();
  else if (chosen()) remove(chosen());
  else if (!viewer.tool) unlabel([stage.name]);
}

function onEscape() {
  if (viewer.corners.length || chosen()) change({ corners: [], chosen: null });
  else if (viewer.tool) takeTool(null);
  else $("#viewer").close();
}

export const viewerKeys = {
  arrowleft: () => show(viewer.place - 1),
  arrowright: () => show(viewer.place + 1),
  escape: onEscape,
  enter: closePolygon,
  "ctrl+z": ({ shiftKey }) => (shiftKey ? redo() : stepBack()),
  "+": () => stage.zoomBy(2),
  "=": () => stage.zoomBy(2),
  "-": () => stage.zoomBy(0.5),
  "[": () => setBrush(viewer.brush / 1.4),
  "]": () => setBrush(viewer.brush * 1.4),
  delete: onDelete,
  backspace: onDelete,
  ...Object.fromEntries(Object.entries(TOOLS).map(([tool, { key }]) => [key.toLowerCase(), () => takeTool(tool)])),
  a: acceptOffer,
  c: toggleContrast,
  f: () => stage.fit(),
  m: () => change({ map: viewer.map === null ? true : null }),
  n: nameOne,
  class: giveClass,
};

function onHover(point) {
  const { name } = stage, [x, y] = (point ?? [-1, -1]).map(Math.floor), isInside = x >= 0 && y >= 0 && x < stage.width && y < stage.height;
  hovered = point;
  clearTimeout(hoverTimer);
  change({ pixel: isInside ? { x, y } : null });
  hoverTimer = isInside && setTimeout(async () => {
    const facts = await get("facts", { name, x, y }).catch(() => null);
    if (facts && name === stage.name && viewer.pixel?.x === x && viewer.pixel.y === y) change({ pixel: { x, y, values: facts.values } });
  }, HOVER_MILLISECONDS);
}

export const pointer = new Pointer(stage, plan, onHover);

stage.drawOver = (context) => {
  const { gesture } = pointer;
  for (const item of items()) if (item.id !== gesture?.replaces) drawItem(context, item, item.id === viewer.chosen, viewer.tool && hovered);
  gesture?.draw(context);
  if (viewer.corners.length) drawCorners(context, viewer.corners, hovered, pen());
  if (hovered && TOOLS[viewer.tool]?.isRound) drawRing(context, hovered, brushRadius(), viewer.tool === "brush" ? pen() : "");
};
