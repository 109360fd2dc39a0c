// The selection and the cursor. A key acts on the selected images or, if there are none, on the one at the cursor.

import { accept, label, unlabel } from "./labelling.js";
import { shown } from "./sections.js";
import { redraw, state, tally } from "./state.js";
import { $, toast } from "./widgets.js";

// An image may be shown twice, so the cursor is { name, place, reveal }: `reveal` asks the grid to scroll to it.
export function cursorPlace() {
  const { names } = shown(), { name, place } = state.cursor ?? {};
  return names[place] === name ? place ?? -1 : names.indexOf(name);
}

export function moveCursor(place, reveal = true) {
  const { names } = shown(), inside = Math.max(0, Math.min(place, names.length - 1));
  redraw({ cursor: names.length ? { name: names[inside], place: inside, reveal } : null });
}

export function chosenNames() {
  const { names } = shown();
  return state.selected.size ? [...new Set(names.filter((name) => state.selected.has(name)))] : [names[cursorPlace()]].filter(Boolean);
}

export function select(names, on = !names.every((name) => state.selected.has(name))) {
  for (const name of names) on ? state.selected.add(name) : state.selected.delete(name);
  redraw();
}

export const clearSelection = () => redraw({ selected: new Set() });

// A selection that cannot be seen would keep the keys from the image at the cursor.
export function deselectHidden() {
  if (!state.selected.size) return;
  state.selected = new Set(chosenNames());
  // A key that was meant for the selection must not go to the cursor, which may be on an image that was left out of it.
  if (!state.selected.size) state.cursor = null;
}

export const selectRange = (from, to) => select(shown().names.slice(Math.max(0, Math.min(from, to)), Math.max(from, to) + 1), true);

// A section's images that have no label yet, so that one key does not overwrite earlier work; or else all.
export function openNames({ names }) {
  const open = names.filter((name) => !state.marks.has(name));
  return open.length ? open : names;
}

export function selectSection(section = shown().sections.findLast(({ first }) => first <= Math.max(0, cursorPlace()))) {
  if (!section) return;
  select(openNames(section));
  moveCursor(section.first + section.names.indexOf(openNames(section)[0]), false);
}

// No key acts on images unseen: if none of the chosen ones is in view, this scrolls to them and gives false.
export function isSeen() {
  const frame = $("#scroller").getBoundingClientRect(), top = frame.top + $("#toolbar").offsetHeight;
  const tiles = document.querySelectorAll(state.selected.size ? ".tile[aria-selected=true]" : ".tile.cursor");
  if ([...tiles].map((tile) => tile.getBoundingClientRect()).some((tile) => tile.bottom > top && tile.top < frame.bottom)) return true;
  moveCursor(state.selected.size ? shown().names.indexOf(chosenNames()[0]) : cursorPlace());
  toast("Nothing was changed, since what you had chosen was out of view. Here it is.");
  return false;
}

// Does `action` to the chosen images, and moves on to the next that has no label.
function onChosen(action, movesOn = true) {
  const chosen = new Set(chosenNames()), { names } = shown();
  if (!chosen.size) return toast("Select some images first: click them, or press G for a whole group.");
  if (!isSeen()) return;
  const later = names.slice(names.findIndex((name) => chosen.has(name))).filter((name) => !chosen.has(name));
  if (action([...chosen]) === false || !movesOn) return;
  clearSelection();
  const next = later.find((name) => !state.marks.has(name)) ?? later[0];
  if (next) moveCursor(shown().names.indexOf(next));
}

export const labelChosen = (name) => onChosen((names) => label(names, name), !tally().several);
export const acceptChosen = () => (state.step === "label" ? toast("Proposals are shown, and accepted, under Train.") : onChosen(accept));
export const unlabelChosen = () => onChosen((names) => { unlabel(names); clearSelection(); }, false);
