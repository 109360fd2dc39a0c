// The scale, from two clicks on a known length.

import { sketch, strokeClearly } from "./sketch.js";
import { state } from "./state.js";
import { command } from "./sync.js";

export async function measureScale() {
  let ends = [];
  const length = make("input", { type: "number", min: 1e-6, step: "any", required: true, oninput: say });
  const result = make("p", { role: "status" });
  const pixels = () => (ends.length === 2 ? Math.hypot(ends[1][0] - ends[0][0], ends[1][1] - ends[0][1]) : 0);
  const scale = () => Number((length.valueAsNumber / pixels()).toPrecision(4));

  function say() {
    const lacking = pixels() >= 1 ? "" : ends.length === 1 ? "Now click the other end." : "Click one end of a length that you know.";
    length.setCustomValidity(lacking);
    result.textContent = lacking || `That is ${pixels().toFixed(1)} pixels${scale() ? `, so a pixel is ${scale()} mm` : ""}.`;
  }

  function onClick(point) {
    ends = ends.length === 1 ? [...ends, point] : [point];
    say();
    if (ends.length === 2) length.focus();
  }

  function draw(context, stage) {
    const points = ends.map((point) => stage.toCanvas([...point, ...point]).slice(0, 2));
    context.beginPath();
    points.forEach((point) => context.lineTo(...point));
    for (const [x, y] of points) {
      context.moveTo(x + 7, y);
      context.arc(x, y, 7, 0, 2 * Math.PI);
    }
    strokeClearly(context, "#30e070");
  }

  const hint = make("p", { className: "quiet" }, "The longer it is, the better. It should lie as far from the camera as the defects do. Zoom in to place each end, and drag to move about.");
  const side = [result, make("label", {}, "Its length, in mm", length), hint], onImage = () => { ends = []; say(); };
  const first = state.names.find((name) => state.marks.has(name));
  if (await sketch("Scale", "Set the scale", { names: state.names, first, side, draw, onImage, onClick })) command("part", { mm_per_pixel: scale() });
}
