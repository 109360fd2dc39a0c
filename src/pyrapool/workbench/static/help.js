// The list of keys.

import { ask, div, key, span } from "./widgets.js";

const HELP = {
  "Labelling": [["1 … 0", "Give that class"], ["N", "Give a class by name, or a new one"], ["A", "Accept the proposal"], ["Del", "Remove the label"], ["Ctrl+Z", "Undo"], ["Ctrl+Y", "Redo"], ["T", "Train"]],
  "Selecting": [["← ↑ ↓ →", "Move; with Shift, select"], ["Space", "Select or deselect"], ["G", "Select the group"], ["Ctrl+A", "Select all"], ["Esc", "Deselect all"], ["Enter", "Open the image"]],
  "In an open image": [["← →", "Previous or next"], ["+ −", "Zoom"], ["F", "Fit"], ["C", "More contrast"], ["M", "Heat map"]],
  "Marking defects": [["B", "Box"], ["P", "Polygon"], ["D", "Brush"], ["E", "Eraser"], ["[ ]", "Thinner or wider"], ["A", "Accept the findings"], ["Del", "Delete or dismiss the chosen one"]],
};

export function showKeys() {
  const block = ([title, rows]) => div("", make("h3", {}, title), ...rows.map(([keys, text]) => div("key-row", key(keys), span("", text))));
  ask("Keys", [div("keys", ...Object.entries(HELP).map(block))]);
}
