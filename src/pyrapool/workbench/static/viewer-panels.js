// The controls round the open image.

import { classButton } from "./classes.js";
import { redo } from "./editing.js";
import { configure } from "./labelling.js";
import { isDismissed } from "./marks.js";
import { acceptFindings, nounFor, remove } from "./objects.js";
import { change, chosen, findings, isFinding, isOutline, objects, pen, search, stage, trace, viewer } from "./opened.js";
import { areaOf } from "./runs.js";
import { detects, labelsOf, state, unanswered } from "./state.js";
import { guessParts, verdictBadge } from "./tiles.js";
import { BRUSHES, TOOLS, setBrush, takeTool } from "./tools.js";
import { acceptLabel, giveClass, mapShown, nameOne, offersLabel, show, stepBack, toggleContrast } from "./viewer.js";
import { $, button, chip, counted, div, icon, iconButton, key, paint, percent, span } from "./widgets.js";

const toggle = (content, isOn, onclick, more = {}) => button(content, onclick, { ariaPressed: String(isOn), ...more });
const note = (className, text) => text && make("p", { className }, text);

function title() {
  const { names, place } = viewer;
  return [
    iconButton("previous", "Previous (←)", () => show(place - 1), { disabled: place === 0 }),
    span("place", `${(place + 1).toLocaleString("en")} of ${names.length.toLocaleString("en")}`),
    iconButton("next", "Next (→)", () => show(place + 1), { disabled: place === names.length - 1 }),
    make("h2", { title: stage.name }, stage.name),
    iconButton("undo", "Undo (Ctrl+Z)", stepBack),
    iconButton("redo", "Redo (Ctrl+Y)", redo),
    iconButton("close", "Close (Esc)", () => $("#viewer").close()),
  ];
}

function mapChoice() {
  const { classes, good, inspects } = state.results, defects = classes.filter((name) => name !== good);
  const options = [[null, "No heat map"], ...(inspects ? [["", "Anomaly map"]] : []), ...defects.map((name) => [name, `Evidence for ${name}`])];
  const onchange = ({ target }) => change({ map: options[target.selectedIndex][0] });
  return make("select", { ariaLabel: "Heat map", onchange }, ...options.map(([map, text]) => make("option", { selected: map === mapShown().label }, text)));
}

const tools = () => [
  div("segments drawing", ...Object.entries(TOOLS).map(([tool, each]) =>
    toggle([icon(tool), each.name, key(each.key)], viewer.tool === tool, () => takeTool(tool)))),
  div("segments",
    iconButton("minus", "Zoom out (−)", () => stage.zoomBy(0.5), { className: "button" }),
    iconButton("plus", "Zoom in (+)", () => stage.zoomBy(2), { className: "button" }),
    button("Fit", () => stage.fit()),
    button("1:1", () => stage.zoomBy(1 / stage.zoom))),
  toggle(["Contrast", key("C")], stage.contrast, toggleContrast),
  state.results && mapChoice(),
];

function classBlock() {
  const item = chosen();
  const [heading, pressed] = item ? [`This ${nounFor(item)} shows`, [item.label]]
    : viewer.tool ? ["The next mark shows", [pen()]] : ["This image shows", labelsOf(stage.name)];
  const offered = state.setup.classes.filter((name) => name !== state.good || !(item || viewer.tool));
  return div("block", make("h3", {}, heading), div("class-list",
    ...offered.map((name) => classButton(name, () => giveClass(name), { ariaPressed: String(pressed.includes(name)) })),
    button([icon("plus"), span("name", "New class"), key("N")], nameOne, { className: "class add" })));
}

function toolBlock() {
  const { name, hint, isRound } = TOOLS[viewer.tool], [min, max] = BRUSHES;
  const width = make("input", { type: "range", min, max, oninput: ({ target }) => setBrush(target.valueAsNumber) });
  return div("block", make("h3", {}, name),
    isRound && make("label", { className: "option" }, "Width", width, key("[ ]")),
    note("quiet", `${hint} To move about, drag with the right button, or pinch.`));
}

function row(item) {
  const [xmin, ymin, xmax, ymax] = item.box, isChosen = item.id === viewer.chosen, isOffered = isFinding(item);
  const size = isOffered ? percent(item.confidence) : isOutline(item) ? `${areaOf(item.mask).toLocaleString("en")} px²` : `${xmax - xmin} × ${ymax - ymin}`;
  const content = [chip(item.label, item.label || "anomaly", isOffered ? "guess" : ""), span("count", size)];
  return div(`class-row ${isOffered ? "finding" : "object"}`,
    toggle(content, isChosen, () => change({ chosen: isChosen ? null : item.id }), { className: "class" }),
    isOffered && iconButton("check", "Accept this finding", () => acceptFindings([item])),
    iconButton("close", `${isOffered ? "Dismiss" : "Delete"} this ${nounFor(item)} (Del)`, () => remove(item)));
}

function dismissedButton() {
  const count = viewer.found.filter(({ box }) => isDismissed(stage.name, box)).length;
  const restore = () => configure("Brought the findings back", { dismissed: state.setup.dismissed.filter(([name]) => name !== stage.name) });
  return count > 0 && button(`Show ${count} dismissed`, restore, { className: "button small" });
}

function modelBlock() {
  const answer = [verdictBadge(stage.name), ...guessParts(stage.name)].filter(Boolean), found = findings();
  const takesAll = !found.some(({ id }) => id === viewer.chosen), { searching, searchProblem } = viewer;
  const rest = [
    searchProblem && note("warning", `The search for defects failed. ${searchProblem}`),
    searchProblem && button("Search again", () => search(true)),
    state.results.detects && !searching && !searchProblem && !viewer.found.length && note("quiet", "It finds no defect here."),
    offersLabel() && !searchProblem && button([icon("check"), "Accept the label", !found.length && key("A")], acceptLabel),
    found.length > 0 && button([icon("check"), `Accept ${counted(found.length, "finding")}`, takesAll && key("A")], () => acceptFindings(found)),
    ...found.map(row),
    found.length > 0 && note("quiet", `Dismiss the false ones. To correct one, ${found.some(isOutline) ? "use the brush or the eraser" : "drag a corner"}.`),
    dismissedButton(),
  ].filter(Boolean);
  const heading = state.results.held[stage.name] ? "The model, without this image" : state.results.proposals[stage.name]?.by ?? "The model proposes";
  return answer.length + rest.length > 0 && div("block", make("h3", {}, heading), answer.length > 0 && div("answer", ...answer), ...rest);
}

function objectBlock() {
  const isLeftOut = detects() && !objects().length && labelsOf(stage.name).some((name) => name && name !== state.good);
  const warning = viewer.tracing.problem ?? (isLeftOut && !viewer.tracing.of && "Nothing yet. The detector leaves this image out until its defects are marked.");
  return (objects().length > 0 || warning) && div("block", make("h3", {}, "Marked"), note("warning", warning), ...objects().map(row));
}

const side = () => [
  note("alarm", unanswered() || state.failure),
  classBlock(),
  viewer.tool && toolBlock(),
  state.results && modelBlock(),
  objectBlock(),
];

function facts() {
  const { width, height, zoom, isReady, awaitsMap } = stage, { pixel, searching } = viewer;
  const value = pixel?.values ? `: ${pixel.values.map((each) => Number(each.toPrecision(6))).join(", ")}` : "";
  const waiting = (awaitsMap || searching) && "The model is looking…";
  return isReady ? [`${width} × ${height} px`, percent(zoom), pixel && `x ${pixel.x}, y ${pixel.y}${value}`, waiting].filter(Boolean).join("  ·  ") : "";
}

export function paintViewer() {
  if (!$("#viewer").open) return;
  const map = mapShown(), { searching, searchProblem, tracing } = viewer;
  search();
  trace();
  stage.showMap(map.url);
  paint($("#viewer-title"), [stage.name, viewer.place, viewer.names.length], title);
  paint($("#viewer-tools"), [stage.contrast, viewer.tool, map, state.results?.classes], tools);
  const waits = [Boolean(searching), searchProblem, Object.keys(tracing), unanswered(), state.failure];
  paint($("#viewer-side"), [state.revision, stage.name, viewer.chosen, viewer.tool, pen(), findings().map(({ id }) => id), waits], side);
  for (const slider of document.querySelectorAll("#viewer-side input")) slider.value = viewer.brush;
  $("#viewer-stage p").textContent = stage.problem || (stage.isReady ? stage.mapProblem : "Reading the image…");
  $("#viewer-facts").textContent = facts();
  stage.draw();
}
