// The head of the part's screen: what the model takes the part to be, its zones, its scale and its cycle time.

import { measureScale } from "./ruler.js";
import { goodNames } from "./sketch.js";
import { isBusy, state } from "./state.js";
import { command } from "./sync.js";
import { button, div, span } from "./widgets.js";
import { editZones } from "./zones.js";

const note = (text, className = "quiet") => text && make("p", { className }, text);
const small = (text, onclick, disabled = false) => button(text, onclick, { className: "button small", disabled });
const sheet = (title, action, ...body) => div("sheet", div("sheet-head", make("h2", {}, title), action), ...body);

// A number that is stored as soon as it is typed. An empty field takes it away.
function field(name, before, after) {
  const onchange = ({ target }) => target.reportValidity() && command("part", { [name]: target.valueAsNumber || null });
  const input = make("input", { id: name, type: "number", min: 1e-9, step: "any", onchange });
  return make("label", { className: "number-field" }, before, input, after);
}

function zones() {
  const { zones: drawn, problem } = state.part, canDraw = goodNames().length > 0;
  const listed = drawn.map(({ name, action }) => (action === "ignore" ? `${name} (ignored)` : name)).join(", ");
  const none = canDraw ? "Ignore a place that varies, such as a date; or name places, for findings to say where they are." : "Zones are drawn on a good part. Label one first.";
  return sheet("Zones", small(drawn.length ? "Change…" : "Draw…", editZones, !canDraw), note(problem, "warning"), drawn.length ? span("", listed) : note(none));
}

function scale() {
  const text = "It gives sizes in mm, and holds for this camera and distance only.";
  return sheet("Scale", small("Measure…", measureScale), field("mm_per_pixel", "A pixel is", "mm"), note(text));
}

function cycleTime() {
  const { cycle, inspects, detects } = state.results, allowed = state.part.cycle_time, seconds = (value) => `${Number(value.toPrecision(2))} s`;
  const measured = cycle && `A part takes ${seconds(cycle[0])} on this computer, and ${seconds(cycle[1])} at the slowest.`;
  return sheet("Cycle time", small("Time it", () => command("time"), isBusy()),
    (inspects && !detects || allowed) && field("cycle_time", "Allow", "seconds a part"),
    note(measured, "") || note("Time it on a computer like the line's."),
    note(allowed && state.results.notes.find((each) => each.includes("cycle time")), "warning"));
}

export const partPanel = () => div("sheets", zones(), scale(), cycleTime());

// Fills the fields without building the panel anew, which would swallow the click that ended the typing.
export function paintNumbers() {
  for (const input of document.querySelectorAll(".number-field input:not(:focus)")) input.value = state.part[input.id] ?? "";
}
