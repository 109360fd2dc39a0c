// Drawing the zones: once, on a good image. The model moves them with the part.

import { goodNames, sketch, strokeClearly } from "./sketch.js";
import { state } from "./state.js";
import { command } from "./sync.js";
import { counted, div, iconButton } from "./widgets.js";

const ACTIONS = { inspect: ["Name it", "#30b4ff"], ignore: ["Ignore it", "#ffb000"] };

export async function editZones() {
  let zones = structuredClone(state.part.zones), image, drawn = null;
  const names = [...new Set([...zones.map((zone) => zone.image), ...goodNames()])].filter((name) => state.names.includes(name));
  const list = div("zone-list"), here = () => zones.filter((zone) => zone.image === image);

  function row(zone) {
    const actions = Object.entries(ACTIONS).map(([value, [text]]) => make("option", { value, selected: value === zone.action }, text));
    return div("zone",
      make("input", { value: zone.name, required: true, pattern: ".*\\S.*", maxLength: 100, ariaLabel: "Name", oninput: ({ target }) => { zone.name = target.value; } }),
      make("select", { ariaLabel: "Action", oninput: ({ target }) => { zone.action = target.value; } }, ...actions),
      iconButton("close", "Delete this zone", () => { zones = zones.filter((other) => other !== zone); paintList(); }));
  }

  function paintList() {
    const elsewhere = zones.length - here().length;
    list.replaceChildren(...here().map(row), elsewhere ? make("p", { className: "quiet" }, `Other images have ${counted(elsewhere, "zone")}.`) : "");
  }

  function onDrag([x0, y0], [x1, y1], isOver) {
    const box = [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)].map(Math.round);
    // Ignoring is never the default: a defect there would pass.
    const zone = { image, name: `zone ${zones.length + 1}`, box, action: "inspect" };
    drawn = isOver ? null : zone;
    if (!isOver || box[0] === box[2] || box[1] === box[3]) return;
    zones.push(zone);
    paintList();
    [...list.querySelectorAll("input")].at(-1).select();
  }

  function draw(context, stage) {
    for (const { name, box, action } of [...here(), drawn].filter(Boolean)) {
      const [x, y, width, height] = stage.toCanvas(box), colour = ACTIONS[action][1];
      context.beginPath();
      context.rect(x, y, width, height);
      if (action === "ignore") Object.assign(context, { fillStyle: "#0008" }).fill();
      strokeClearly(context, colour);
      Object.assign(context, { font: "600 13px system-ui", fillStyle: "#000b" }).fillRect(x, y, context.measureText(name).width + 8, 19);
      Object.assign(context, { fillStyle: colour }).fillText(name, x + 4, y + 14);
    }
  }

  const hint = make("p", { className: "quiet" }, "Drag round a place. A named zone says where a finding is. In an ignored one, every defect passes. Drag with the right button to move about.");
  const onImage = (name) => { image = name; paintList(); };
  if (await sketch("Zones", "Keep the zones", { names, first: names[0], side: [hint, list], draw, onImage, onDrag })) command("zones", zones);
}
