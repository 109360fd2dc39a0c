// One image of the grid, and the heading of a section.

import { address } from "./api.js";
import { cursorPlace, moveCursor, openNames, select, selectRange, selectSection } from "./choosing.js";
import { accept } from "./labelling.js";
import { load } from "./loader.js";
import { mapAddress, mapFor, shown, showsMaps, view } from "./sections.js";
import { answerFor, boxesOf, labelsOf, memo, proposalFor, state } from "./state.js";
import { openViewer } from "./viewer.js";
import { button, chip, counted, div, icon, iconButton, paint, percent, sizeRange, span } from "./widgets.js";

const rowOf = memo(() => state.revision, () => new Map(state.results.scale.rows.map((name, row) => [name, row])));

// The model's verdict, if any. On the screen for the threshold, it is that at the slider's position.
export function verdictBadge(name) {
  let verdict = answerFor(name)?.verdict;
  if (state.step === "decide" && state.results?.scale && rowOf().has(name)) {
    const { kind, positions } = state.results.scale;
    verdict = [kind === "verdict" && "pass", "fail", "review"][positions[state.position].verdicts[rowOf().get(name)]];
  }
  return verdict && badge(verdict);
}

// The model's label, and how sure it is.
export function guessParts(name) {
  const answer = answerFor(name);
  if (!answer) return [];
  const guess = answer.labels && chip(answer.labels[0], answer.labels.join(" + ") || "no class", "guess");
  const sureness = guess && "confidence" in answer && state.results.classes.length > 1 && span("quiet", percent(answer.confidence));
  return [guess, answer.unknown ? span("warning", "unknown") : sureness].filter(Boolean);
}

function caption(name) {
  const part = state.results?.station?.parts[name];
  if (part) return [span("quiet", new Date(1000 * part.time).toLocaleString([], { weekday: "short", hour: "2-digit", minute: "2-digit", hourCycle: "h23" })), ...guessParts(name)];
  if (state.step === "label" || state.step === "part") return span("quiet file", name.split("/").at(-1));
  const { lengths, unit } = state.results.rules ?? {}, found = view() === "rules" && lengths[name];
  return found ? span("file", `${found.length} × ${sizeRange(found.map(([, length]) => length), unit)}`) : guessParts(name);
}

// Tells whether a heat map is too faint to see.
function isBlank(image) {
  const context = new OffscreenCanvas(64, 64).getContext("2d");
  context.drawImage(image, 0, 0, 64, 64);
  return context.getImageData(0, 0, 64, 64).data.every((value, place) => place % 4 < 3 || value < 24);
}

export function makeTile(name) {
  const photo = make("img", { alt: "", draggable: false }), frame = div("frame", photo, div("map"), div("found"), div("chips"), span("tick", icon("check")));
  const open = () => openViewer(shown().names, tile.place);
  const tile = make("div", { className: "tile", role: "option", title: name, ariaLabel: name }, frame, div("caption"));
  frame.append(iconButton("enlarge", "Open", (event) => { event.stopPropagation(); open(); }, { tabIndex: -1 }));
  tile.ondblclick = open;
  tile.onclick = ({ shiftKey }) => {
    shiftKey && state.cursor ? selectRange(cursorPlace(), tile.place) : select([name]);
    moveCursor(tile.place, false);
  };
  load(photo, address("thumbnail", { name }), (reason) => {
    photo.replaceWith(span("unreadable", "Cannot be read"));
    tile.title = reason;
  });
  return tile;
}

export function paintTile(tile, name, isCursor) {
  tile.ariaSelected = String(state.selected.has(name));
  tile.classList.toggle("cursor", isCursor);
  paint(tile.querySelector(".chips"), [state.revision, state.step, state.position], () => state.step !== "part" && [
    ...labelsOf(name).map((label) => chip(label)),
    boxesOf(name).length > 0 && span("chip boxes", icon("box"), String(boxesOf(name).length)),
    (state.step !== "label" || state.status.station) && verdictBadge(name),
  ]);
  paint(tile.querySelector(".caption"), [state.revision, view()], () => caption(name));
  // Accepting a detector's proposal stores its findings, so they show.
  const isProposed = state.step === "review" && state.results?.detects && !state.marks.has(name) && state.results.proposals[name];
  const found = isProposed ? address("boxes", { name, trained: state.results.trained }) : null;
  paint(tile.querySelector(".found"), found, () => {
    const image = make("img", { alt: "", draggable: false });
    if (found) load(image, found);
    return found && image;
  });
  const map = showsMaps() && mapFor(name) !== null ? mapAddress(name, mapFor(name)) : null;
  const layer = view() === "part" ? address("outline", { name, model: state.results.trained }) : map;
  paint(tile.querySelector(".map"), layer, () => {
    const legend = map && span("legend", mapFor(name) ? `Map: ${mapFor(name)}` : "Anomaly map");
    const image = make("img", { alt: "", draggable: false, onload: () => legend && isBlank(image) && legend.replaceChildren(mapFor(name) ? "No evidence shows" : "No anomaly shows") });
    if (layer) load(image, layer, undefined, true);
    return layer && [image, legend];
  });
}

export function paintHeading(element, section) {
  const open = openNames(section), isSelected = open.every((name) => state.selected.has(name));
  paint(element, [state.revision, view(), section.title, section.hint, section.names.length, isSelected], () => {
    const proposed = section.accepts ? section.names.filter(proposalFor) : [];
    const text = isSelected ? "Deselect" : open.length < section.names.length ? "Select the rest" : "Select all";
    return [
      make("h2", { title: section.title }, section.title), span("quiet amount", counted(section.names.length, "image")),
      state.step !== "decide" && button(text, () => selectSection(element.section), { className: "button small" }),
      proposed.length > 0 && button([icon("check"), `Accept ${proposed.length.toLocaleString("en")}`], () => accept(proposed), { className: "button small accept" }),
      span("quiet hint", section.hint),
    ];
  });
}
