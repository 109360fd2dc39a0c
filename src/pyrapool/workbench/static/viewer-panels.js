// The controls round the open image.

import { classButton } from "./classes.js";
import { boxesOf, labelsOf, proposalFor, state } from "./state.js";
import { guessParts, verdictBadge } from "./tiles.js";
import * as open from "./viewer.js";
import { $, button, chip, counted, div, icon, iconButton, key, paint, percent, span } from "./widgets.js";

const toggle = (content, isOn, onclick) => button(content, onclick, { ariaPressed: String(isOn) });
const sizeOf = ([xmin, ymin, xmax, ymax]) => `${xmax - xmin} × ${ymax - ymin}`;

function title() {
  const { viewer: { names, place }, stage, show } = open;
  return [
    iconButton("previous", "Previous (←)", () => show(place - 1), { disabled: place === 0 }),
    span("place", `${(place + 1).toLocaleString("en")} of ${names.length.toLocaleString("en")}`),
    iconButton("next", "Next (→)", () => show(place + 1), { disabled: place === names.length - 1 }),
    make("h2", { title: stage.name }, stage.name),
    iconButton("close", "Close (Esc)", () => $("#viewer").close()),
  ];
}

function mapChoice() {
  const { classes, good, inspects } = state.results, defects = classes.filter((name) => name !== good);
  const options = [[null, "No heat map"], ...(inspects ? [["", "Anomaly map"]] : []), ...defects.map((name) => [name, `Evidence for ${name}`])];
  const onchange = ({ target }) => open.change({ map: options[target.selectedIndex][0] });
  return make("select", { ariaLabel: "Heat map", onchange }, ...options.map(([map, text]) => make("option", { selected: map === open.mapShown().label }, text)));
}

function tools() {
  const { viewer, stage } = open;
  return [
    div("segments",
      iconButton("minus", "Zoom out (−)", () => stage.zoomBy(0.5), { className: "button" }),
      iconButton("plus", "Zoom in (+)", () => stage.zoomBy(2), { className: "button" }),
      button("Fit", () => stage.fit()),
      button("1:1", () => stage.zoomBy(1 / stage.zoom))),
    toggle(["Contrast", key("C")], stage.contrast, open.toggleContrast),
    toggle([icon("box"), "Draw boxes", key("B")], viewer.isDrawing, open.toggleDrawing),
    state.results && mapChoice(),
  ];
}

function classBlock() {
  const { viewer: { chosen, isDrawing }, stage } = open, box = boxesOf(stage.name)[chosen];
  const [heading, pressed] = box ? ["This box shows", [box[0]]] : isDrawing ? ["The next box shows", [open.pen()]] : ["This image shows", labelsOf(stage.name)];
  return div("block", make("h3", {}, heading), div("class-list",
    ...state.setup.classes.map((name) => classButton(name, () => open.giveClass(name), { ariaPressed: String(pressed.includes(name)) })),
    button([icon("plus"), span("name", "New class"), key("N")], open.nameOne, { className: "class add" })));
}

function modelBlock() {
  const { stage } = open, answer = [verdictBadge(stage.name), ...guessParts(stage.name)].filter(Boolean);
  const found = open.findings();
  if (!answer.length && !found.length) return null;
  return div("block", make("h3", {}, state.results.held[stage.name] ? "The model, without this image" : "The model proposes"),
    div("answer", ...answer),
    proposalFor(stage.name) && button([icon("check"), "Accept the label", !found.length && key("A")], open.acceptLabel),
    found.length > 0 && button([icon("box"), `Accept ${counted(found.length, "finding")}`, key("A")], open.acceptFindings),
    found.length > 0 && make("p", { className: "quiet" }, "Or click one dashed box to accept it, and drag its corners to correct it."));
}

function boxBlock() {
  const { viewer, stage } = open, boxes = boxesOf(stage.name);
  const row = ([name, box], index) => div("class-row",
    button([chip(name), span("count", sizeOf(box))], () => open.change({ chosen: index }), { className: "class", ariaPressed: String(index === viewer.chosen) }),
    iconButton("close", "Delete this box (Del)", () => open.deleteBox(index)));
  const hint = viewer.isDrawing && make("p", { className: "quiet" }, "Drag round every defect in the image. Drag with the right button to move about.");
  return (boxes.length > 0 || hint) && div("block", make("h3", {}, "Boxes"), ...boxes.map(row), hint);
}

function facts() {
  const { stage: { width, height, zoom, isReady, awaitsMap }, viewer: { pixel, searching } } = open;
  const value = pixel?.values ? `: ${pixel.values.map((each) => Number(each.toPrecision(6))).join(", ")}` : "";
  const waiting = (awaitsMap || searching) && "The model is looking…";
  return isReady ? [`${width} × ${height} px`, percent(zoom), pixel && `x ${pixel.x}, y ${pixel.y}${value}`, waiting].filter(Boolean).join("  ·  ") : "";
}

export function paintViewer() {
  if (!$("#viewer").open) return;
  const { viewer, stage } = open, map = open.mapShown();
  if (viewer.chosen >= boxesOf(stage.name).length) viewer.chosen = -1; // After an undo.
  open.search();
  stage.showMap(map.url);
  paint($("#viewer-title"), [stage.name, viewer.place, viewer.names.length], title);
  paint($("#viewer-tools"), [stage.contrast, viewer.isDrawing, map, state.results?.classes], tools);
  paint($("#viewer-side"), [state.revision, stage.name, viewer.chosen, viewer.isDrawing, open.pen(), viewer.found], () => [classBlock(), modelBlock(), boxBlock()]);
  $("#viewer-stage p").textContent = stage.problem || (stage.isReady ? "" : "Reading the image…");
  $("#viewer-facts").textContent = facts();
  stage.draw();
}
