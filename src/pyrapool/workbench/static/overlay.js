// Draws objects, findings and strokes over the open image.

import { isFinding, isOutline, stage } from "./opened.js";
import { columnsOf } from "./runs.js";
import { colourOf, percent } from "./widgets.js";

// The opacity of an outline's pixels, through which the defect must still show.
const TINT = 0.45;
// How far a name keeps from the tool, in screen pixels.
const CLEARANCE = 50;
const paths = new WeakMap();

export const cornersOf = ([xmin, ymin, xmax, ymax]) => [[xmin, ymin], [xmax, ymin], [xmax, ymax], [xmin, ymax]];
const onCanvas = ([x, y]) => stage.toCanvas([x, y, x, y]).slice(0, 2);

// A line in a class's colour on white, which shows on any image.
function line(context, path, label, dashes = []) {
  context.setLineDash(dashes);
  for (const [strokeStyle, lineWidth] of [["#fff", 4], [colourOf(label), 2]]) Object.assign(context, { strokeStyle, lineWidth }).stroke(path);
  context.setLineDash([]);
}

function handle(context, point, side = 8) {
  const square = [...onCanvas(point).map((at) => at - side / 2), side, side];
  Object.assign(context, { fillStyle: "#fff" }).fillRect(...square);
  context.strokeRect(...square);
}

// Calls `draw` with the context in pixels of the image, and in a class's tint.
function tinted(context, colour, draw) {
  context.save();
  context.scale(stage.zoom, stage.zoom);
  context.translate(-stage.left, -stage.top);
  draw(Object.assign(context, { fillStyle: colour, strokeStyle: colour, globalAlpha: TINT }));
  context.restore();
}

function pathOf(runs) {
  if (!paths.has(runs)) {
    paths.set(runs, new Path2D());
    for (const [x, top, bottom] of columnsOf(runs, stage)) paths.get(runs).rect(x, top, 1, bottom - top);
  }
  return paths.get(runs);
}

// Its name gives way to a tool at `busyAt`, since the defect may go on beneath.
export function drawItem(context, item, isChosen = false, busyAt = null) {
  const { label, box } = item, [x, y, width, height] = stage.toCanvas(box), frame = new Path2D();
  if (isOutline(item)) tinted(context, colourOf(label), () => context.fill(pathOf(item.mask)));
  frame.rect(x, y, width, height);
  if (isChosen || isFinding(item) || !isOutline(item)) line(context, frame, label, isFinding(item) ? [6, 4] : []);
  const text = isFinding(item) ? `${label || "anomaly"}? ${percent(item.confidence)}` : label, top = y > 20 ? y - 20 : y + height + 2;
  context.font = "600 12px system-ui, sans-serif";
  const length = context.measureText(text).width + 10, [atX, atY] = busyAt ? onCanvas(busyAt) : [];
  if (text && !(Math.abs(atX - x - length / 2) < length / 2 + CLEARANCE && Math.abs(atY - top - 9) < CLEARANCE)) {
    Object.assign(context, { fillStyle: colourOf(label) }).fillRect(x - 1, top, length, 18);
    Object.assign(context, { fillStyle: "#fff" }).fillText(text, x + 4, top + 13);
  }
  if (isChosen) cornersOf(box).forEach((corner) => handle(context, corner));
}

function through(points) {
  const path = new Path2D();
  for (const point of [points[0], ...points]) path.lineTo(...point);
  return path;
}

export const drawStroke = (context, points, radius, colour) =>
  tinted(context, colour, () => Object.assign(context, { lineWidth: 2 * radius, lineCap: "round", lineJoin: "round" }).stroke(through(points)));

export function drawRing(context, point, radius, label) {
  const ring = new Path2D();
  ring.arc(...onCanvas(point), radius * stage.zoom, 0, 2 * Math.PI);
  line(context, ring, label);
}

// An unfinished polygon, whose last side follows the pointer.
export function drawCorners(context, corners, pointer, label) {
  line(context, through([...corners, pointer ?? corners.at(-1)].map(onCanvas)), label);
  corners.forEach((corner, index) => handle(context, corner, index ? 4 : 8));
}
