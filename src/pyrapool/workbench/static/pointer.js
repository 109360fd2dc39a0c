// What a mouse, a pen or fingers do on a stage: pan, zoom, and the gestures of a tool.

// How far a click may slip, in screen pixels.
export const SLIP = 4;

// `plan(point)` gives the gesture that would start at a point of the image: { cursor, move(point), end(), click(), draw(context) }.
// Each of these is optional, and a gesture without `move` pans. `onHover(point)` hears where the pointer is, or null.
export class Pointer {
  #drag = null; #places = new Map();

  constructor(stage, plan, onHover) {
    Object.assign(this, { stage, plan, onHover });
    const { canvas } = stage;
    canvas.onpointerdown = (event) => this.#start(event);
    canvas.onpointermove = (event) => this.#move(event);
    canvas.onpointerup = canvas.onpointercancel = (event) => this.#end(event);
    canvas.onpointerleave = () => onHover(null);
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.onwheel = (event) => {
      event.preventDefault();
      stage.zoomBy(2 ** (-event.deltaY / (event.deltaMode ? 6 : 240)), event.offsetX, event.offsetY);
    };
  }

  // The gesture that is under way, unless it only pans.
  get gesture() { return this.#drag?.gesture.move ? this.#drag.gesture : null; }

  #start({ offsetX, offsetY, pointerId, button }) {
    if (!this.stage.isReady) return;
    this.stage.canvas.setPointerCapture(pointerId);
    this.#places.set(pointerId, [offsetX, offsetY]);
    const point = this.stage.toImage(offsetX, offsetY), gesture = button > 0 ? { cursor: "grabbing" } : this.plan(point);
    // A second finger turns whatever the first began into a pinch.
    this.#drag = this.#places.size > 1 ? null : { gesture, point, from: [offsetX, offsetY] };
    this.stage.draw();
  }

  #move({ offsetX: x, offsetY: y, pointerId }) {
    const { stage } = this, drag = this.#drag, point = stage.toImage(x, y);
    if (!stage.isReady) return;
    if (this.#places.size === 2 && this.#places.has(pointerId)) return this.#pinch(pointerId, [x, y]);
    if (this.#places.has(pointerId)) this.#places.set(pointerId, [x, y]);
    this.onHover(point);
    stage.canvas.style.cursor = (drag?.gesture ?? this.plan(point)).cursor;
    if (!drag || !(drag.hasMoved ||= Math.hypot(x - drag.from[0], y - drag.from[1]) > SLIP)) return;
    if (!drag.gesture.move) return stage.panTo(drag.point[0] - x / stage.zoom, drag.point[1] - y / stage.zoom);
    drag.gesture.move(point);
    stage.draw();
  }

  #pinch(pointerId, now) {
    const before = this.#places.get(pointerId), [other] = [...this.#places.values()].filter((each) => each !== before);
    const span = ([x, y]) => Math.max(1, Math.hypot(x - other[0], y - other[1]));
    this.#places.set(pointerId, now);
    this.stage.zoomBy(span(now) / span(before), ...other);
  }

  #end({ pointerId, type }) {
    const drag = type === "pointerup" ? this.#drag : null;
    this.#places.delete(pointerId);
    this.#drag = null;
    (drag?.hasMoved ? drag.gesture.end : drag?.gesture.click)?.();
    this.stage.draw();
  }
}
