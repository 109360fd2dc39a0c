// Boxes on the stage: drawing them, and what a pointer does to them and to the view.

import { boxesOf } from "./state.js";
import { colourOf, percent } from "./widgets.js";

// In screen pixels: how near a corner or an edge is on it, and how far a click may slip.
const REACH = 9, SLIP = 4;

const corners = ([xmin, ymin, xmax, ymax]) => [[xmin, ymin], [xmax, ymin], [xmax, ymax], [xmin, ymax]];

function outline(context, stage, box, colour, text, { dashed = false, handles = false } = {}) {
  const [x, y, width, height] = stage.toCanvas(box);
  context.setLineDash(dashed ? [6, 4] : []);
  for (const [strokeStyle, lineWidth] of [["#fff", 4], [colour, 2]]) Object.assign(context, { strokeStyle, lineWidth }).strokeRect(x, y, width, height);
  context.setLineDash([]);
  context.font = "600 12px system-ui, sans-serif";
  const top = y > 20 ? y - 20 : y + 2;
  if (text) {
    Object.assign(context, { fillStyle: colour }).fillRect(x - 1, top, context.measureText(text).width + 10, 18);
    Object.assign(context, { fillStyle: "#fff" }).fillText(text, x + 4, top + 13);
  }
  for (const [cornerX, cornerY] of handles ? corners([x, y, x + width, y + height]) : []) {
    Object.assign(context, { fillStyle: "#fff" }).fillRect(cornerX - 4, cornerY - 4, 8, 8);
    context.strokeRect(cornerX - 4, cornerY - 4, 8, 8);
  }
}

// `host` has the open image's `findings()`, its `chosen` box's index, whether it `isDrawing`, and the class `pen()`.
// It hears of `onChoose(index)`, `onAccept(finding)`, `onBox(index, box)`, where -1 is a new box, and `onHover(x, y)`.
export class BoxTool {
  #drag = null; #pointers = new Map();

  constructor(stage, host) {
    Object.assign(this, { stage, host });
    const { canvas } = stage;
    canvas.onpointerdown = (event) => this.#start(event);
    canvas.onpointermove = (event) => this.#move(event);
    canvas.onpointerup = canvas.onpointercancel = (event) => this.#end(event);
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.onwheel = (event) => {
      event.preventDefault();
      stage.zoomBy(2 ** (-event.deltaY / (event.deltaMode ? 6 : 240)), event.offsetX, event.offsetY);
    };
  }

  get isDraggingBox() { return this.#drag?.index !== undefined; }

  draw(context) {
    const { stage, host } = this, drag = this.#drag;
    for (const { label, box, confidence } of host.findings()) {
      outline(context, stage, box, colourOf(label), `${label ?? "anomaly"}? ${percent(confidence)}`, { dashed: true });
    }
    boxesOf(stage.name).forEach(([label, box], index) =>
      outline(context, stage, (drag?.index === index && drag.box) || box, colourOf(label), label, { handles: index === host.chosen }));
    if (drag?.index === -1 && drag.box) outline(context, stage, drag.box, colourOf(host.pen()), host.pen());
  }

  // The index of the smallest of `boxes` at a point, or -1.
  #at(boxes, [x, y]) {
    const reach = SLIP / this.stage.zoom, area = (index) => (boxes[index][2] - boxes[index][0]) * (boxes[index][3] - boxes[index][1]);
    const holds = ([xmin, ymin, xmax, ymax]) => x > xmin - reach && x < xmax + reach && y > ymin - reach && y < ymax + reach;
    return [...boxes.keys()].filter((index) => holds(boxes[index])).sort((a, b) => area(a) - area(b))[0] ?? -1;
  }

  // What a drag from `point` would do: resize or move the chosen box, draw a new one, or pan.
  #plan(point, button) {
    const { stage, host } = this, box = boxesOf(stage.name)[host.chosen]?.[1];
    if (button > 0) return { cursor: "grabbing" };
    const corner = box ? corners(box).findIndex(([x, y]) => Math.hypot(x - point[0], y - point[1]) * stage.zoom < REACH) : -1;
    if (corner >= 0) return { index: host.chosen, anchor: corners(box)[(corner + 2) % 4], cursor: corner % 2 ? "nesw-resize" : "nwse-resize" };
    if (box && this.#at([box], point) === 0) return { index: host.chosen, moved: box, cursor: "move" };
    return host.isDrawing ? { index: -1, anchor: point, cursor: "crosshair" } : { cursor: "grab" };
  }

  #start({ offsetX, offsetY, pointerId, button }) {
    if (!this.stage.isReady) return;
    this.stage.canvas.setPointerCapture(pointerId);
    this.#pointers.set(pointerId, [offsetX, offsetY]);
    const point = this.stage.toImage(offsetX, offsetY);
    this.#drag = this.#pointers.size > 1 ? null : { ...this.#plan(point, button), point, from: [offsetX, offsetY] };
  }

  #move({ offsetX: x, offsetY: y, pointerId }) {
    const { stage } = this, drag = this.#drag, point = stage.toImage(x, y);
    if (!stage.isReady) return;
    if (this.#pointers.size === 2 && this.#pointers.has(pointerId)) return this.#pinch(pointerId, [x, y]);
    if (this.#pointers.has(pointerId)) this.#pointers.set(pointerId, [x, y]);
    this.host.onHover(...point.map(Math.floor));
    stage.canvas.style.cursor = (drag ?? this.#plan(point, 0)).cursor;
    if (!drag || !(drag.hasMoved ||= Math.hypot(x - drag.from[0], y - drag.from[1]) > SLIP)) return;
    if (drag.index === undefined) return stage.panTo(drag.point[0] - x / stage.zoom, drag.point[1] - y / stage.zoom);
    const size = [stage.width, stage.height], within = (value, low, high) => Math.round(Math.max(low, Math.min(value, high)));
    if (drag.moved) {
      const shift = [0, 1].map((axis) => within(point[axis] - drag.point[axis], -drag.moved[axis], size[axis] - drag.moved[axis + 2]));
      drag.box = drag.moved.map((edge, index) => edge + shift[index % 2]);
    } else {
      drag.box = [Math.min, Math.max].flatMap((pick) => [0, 1].map((axis) => within(pick(point[axis], drag.anchor[axis]), 0, size[axis])));
    }
    stage.draw();
  }

  #pinch(pointerId, now) {
    const before = this.#pointers.get(pointerId), [other] = [...this.#pointers.values()].filter((each) => each !== before);
    const span = ([x, y]) => Math.max(1, Math.hypot(x - other[0], y - other[1]));
    this.#pointers.set(pointerId, now);
    this.stage.zoomBy(span(now) / span(before), ...other);
  }

  #end({ pointerId, type, button }) {
    const { stage, host } = this, drag = type === "pointerup" ? this.#drag : null;
    this.#pointers.delete(pointerId);
    this.#drag = null;
    if (drag?.box && drag.box[2] > drag.box[0] && drag.box[3] > drag.box[1]) host.onBox(drag.index, drag.box);
    if (drag && !drag.hasMoved && button === 0) {
      const own = boxesOf(stage.name).map(([, box]) => box), findings = host.findings();
      const index = this.#at([...own, ...findings.map(({ box }) => box)], drag.point);
      index < own.length ? host.onChoose(index) : host.onAccept(findings[index - own.length]);
    }
    stage.draw();
  }
}
