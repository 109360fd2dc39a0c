// The tools of the open image: what a drag or a click does with each.

import { addPixels, drawBox, erase, paintStroke, reshape } from "./objects.js";
import { change, chosen, isFinding, isOutline, isReady, items, objects, pen, stage, viewer } from "./opened.js";
import { cornersOf, drawItem, drawStroke } from "./overlay.js";
import { SLIP } from "./pointer.js";
import { fillPolygon, fillStroke } from "./runs.js";
import { colourOf, toast } from "./widgets.js";

// In screen pixels: how near a corner is on it, and the thinnest and the widest brush.
export const REACH = 9, BRUSHES = [2, 80];

const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]) * stage.zoom;
const within = (value, low, high) => Math.round(Math.max(low, Math.min(value, high)));
const sidesOf = ([xmin, ymin, xmax, ymax]) => [xmax - xmin, ymax - ymin];
const limits = () => [stage.width, stage.height];
const between = (a, b) => [Math.min, Math.max].flatMap((pick) => [0, 1].map((axis) => within(pick(a[axis], b[axis]), 0, limits()[axis])));

export const brushRadius = () => Math.max(0.5, viewer.brush / 2 / stage.zoom);

// The smallest item at a point.
function itemAt([x, y]) {
  const reach = SLIP / stage.zoom, area = ({ box }) => sidesOf(box)[0] * sidesOf(box)[1];
  const holds = ({ box: [xmin, ymin, xmax, ymax] }) => x > xmin - reach && x < xmax + reach && y > ymin - reach && y < ymax + reach;
  return items().filter(holds).sort((a, b) => area(a) - area(b))[0];
}

// A drag that gives `item` the box `boxAt(point)`, and hands it to `store`.
function boxGesture(item, cursor, boxAt, store = (box) => reshape(item, box)) {
  let { box } = item;
  return {
    cursor, replaces: item.id,
    move: (point) => { box = boxAt(point); },
    draw: (context) => box && drawItem(context, { ...item, box }, Boolean(item.id)),
    end() {
      const thinnest = (each) => Math.min(...sidesOf(each));
      const isSliver = thinnest(box) * stage.zoom < SLIP && !(item.box && thinnest(box) >= thinnest(item.box));
      isSliver ? toast("That box was too thin to be meant. Zoom in to draw a thin one.") : store(box);
    },
  };
}

// Resizes the item whose corner is at `start`, or moves the chosen box. While panning, a box that is not chosen is safe from a slip.
function correcting(start) {
  const own = chosen(), candidates = items().filter((item) => viewer.tool || isFinding(item) || item.id === own?.id);
  const corners = candidates.flatMap((item) => cornersOf(item.box).map((corner, index) => ({ item, index, away: distance(corner, start) })));
  const [nearest] = corners.filter(({ away }) => away < REACH).sort((a, b) => a.away - b.away);
  if (nearest) {
    const { item, index } = nearest, anchor = cornersOf(item.box)[(index + 2) % 4];
    return boxGesture(item, index % 2 ? "nesw-resize" : "nwse-resize", (point) => between(anchor, point));
  }
  if (!own || isOutline(own) || itemAt(start)?.id !== own.id) return null;
  const shift = (point, axis) => within(point[axis] - start[axis], -own.box[axis], limits()[axis] - own.box[axis + 2]);
  return boxGesture(own, "move", (point) => own.box.map((edge, index) => edge + shift(point, index % 2)));
}

// A click only chooses, so that a finding can be looked at, or turned down, without being stored.
const choosing = (start, otherwise) => ({ ...(correcting(start) ?? otherwise), click: () => change({ chosen: itemAt(start)?.id ?? null }) });

function stroking(start, colour, store) {
  const path = [start], radius = brushRadius();
  const end = () => store(fillStroke(path, radius, stage), fillStroke([start], 0.5, stage));
  return { cursor: "crosshair", move: (point) => path.push(point), draw: (context) => drawStroke(context, path, radius, colour), end, click: end };
}

export function closePolygon() {
  if (viewer.corners.length < 3) return;
  const runs = fillPolygon(viewer.corners, stage);
  change({ corners: [] });
  // It is drawn round the whole defect, so it takes a finding's place and does not add to it.
  runs.length ? addPixels(runs, pen(), objects()) : toast("That polygon holds no pixel.");
}

// A click on the first corner closes the polygon, and so does a second one on the last.
function addCorner(point) {
  const { corners } = viewer, closes = corners.length > 0 && (distance(corners[0], point) < REACH || distance(corners.at(-1), point) < SLIP);
  closes && corners.length >= 3 ? closePolygon() : change({ corners: [...corners, point], chosen: null });
}

export const TOOLS = {
  box: {
    name: "Box", key: "B", hint: "Drag round every defect in the image. Drag a corner to correct a box.",
    plan: (start) => choosing(start, boxGesture({ label: pen() }, "crosshair", (point) => between(start, point), drawBox)),
  },
  polygon: {
    name: "Polygon", key: "P", hint: "Click along the edge of a defect, and then on the first corner. Del takes a corner back.",
    plan: (start) => ({ cursor: "crosshair", click: () => addCorner(start) }),
  },
  brush: {
    name: "Brush", key: "D", hint: "Paint every defect up to its edge. Strokes that touch are one defect.", isRound: true,
    plan: (start) => stroking(start, colourOf(pen()), paintStroke),
  },
  eraser: {
    name: "Eraser", key: "E", hint: "Rub out what is no defect, from your outlines or the model's.", isRound: true,
    plan: (start) => stroking(start, "#fff", erase),
  },
};

export const plan = (start) => (!isReady() ? { cursor: "progress" } : TOOLS[viewer.tool]?.plan(start) ?? choosing(start, { cursor: "grab" }));
export const takeTool = (tool) => change({ tool: tool === viewer.tool ? null : tool, chosen: null, corners: [] });
export const setBrush = (width) => change({ brush: within(width, ...BRUSHES) });
