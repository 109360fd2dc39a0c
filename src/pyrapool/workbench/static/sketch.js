// A dialog in which something is marked on one of the labelled images: the zones, or a known length.

import { Stage } from "./stage.js";
import { labelsOf, state } from "./state.js";
import { ask, button, div, iconButton } from "./widgets.js";

// A press that moves by fewer pixels of the screen is a click.
const CLICK = 4;

export const goodNames = () => state.names.filter((name) => labelsOf(name).includes(state.good));

// Opens the dialog, and gives what `ask` does.
//   names, first: the images to choose among, and the one to start on.
//   side: the elements beside the image.
//   draw(context, stage), onImage(name): add to each drawing, and hear of each image that is chosen.
//   onClick(point), onDrag(from, to, isOver): in pixels of the image. Without `onDrag`, a drag moves about.
export function sketch(title, confirm, { names, first, side, draw, onImage, onClick, onDrag }) {
  const canvas = make("canvas"), problem = make("p");
  const stage = new Stage(canvas, (context) => draw(context, stage), () => { problem.textContent = stage.problem; });
  const show = (name) => { stage.show(name); onImage(name); };
  const pointOf = ({ offsetX, offsetY }) => stage.toImage(offsetX, offsetY).map((at, axis) => Math.max(0, Math.min(at, axis ? stage.height : stage.width)));
  let press = null;

  canvas.oncontextmenu = (event) => event.preventDefault();
  canvas.onwheel = (event) => { event.preventDefault(); stage.zoomBy(2 ** (-event.deltaY / 300), event.offsetX, event.offsetY); };
  canvas.onpointerdown = (event) => {
    if (!stage.isReady) return;
    canvas.setPointerCapture(event.pointerId);
    press = { x: event.offsetX, y: event.offsetY, point: pointOf(event), left: stage.left, top: stage.top, pans: event.button > 0 || !onDrag, hasMoved: false };
  };
  canvas.onpointermove = canvas.onpointerup = (event) => {
    if (!press) return;
    const across = event.offsetX - press.x, down = event.offsetY - press.y, isOver = event.type === "pointerup";
    press.hasMoved ||= Math.hypot(across, down) >= CLICK;
    if (press.hasMoved && press.pans) stage.panTo(press.left - across / stage.zoom, press.top - down / stage.zoom);
    else if (press.hasMoved) onDrag(press.point, pointOf(event), isOver);
    else if (isOver && event.button === 0) onClick?.(press.point);
    if (isOver) press = null;
    stage.draw();
  };

  const choice = make("select", { ariaLabel: "Image", onchange: ({ target }) => show(names[target.selectedIndex]) },
    ...names.map((name) => make("option", { selected: name === first }, name)));
  const zooms = div("segments",
    iconButton("minus", "Zoom out", () => stage.zoomBy(0.5), { className: "button" }),
    iconButton("plus", "Zoom in", () => stage.zoomBy(2), { className: "button" }),
    button("Fit", () => stage.fit()));
  const body = div("sketch", div("sketch-tools", choice, zooms), div("sketch-stage", canvas, problem), div("sketch-side", ...side));
  body.oninput = body.onclick = () => stage.draw();
  const answer = ask(title, [body], confirm);
  show(first);
  return answer;
}

// Strokes the present path so that it shows on any image.
export function strokeClearly(context, colour) {
  for (const [strokeStyle, lineWidth] of [["#000a", 4], [colour, 2]]) Object.assign(context, { strokeStyle, lineWidth }).stroke();
}
