// The keyboard.

import { acceptChosen, chosenNames, clearSelection, cursorPlace, labelChosen, moveCursor, select, selectRange, selectSection, unlabelChosen } from "./choosing.js";
import { nameClass } from "./classes.js";
import { redo, undo } from "./editing.js";
import { placeBelow } from "./grid.js";
import { showKeys } from "./help.js";
import { shown } from "./sections.js";
import { redraw, state } from "./state.js";
import { train } from "./steps.js";
import { openViewer, pointer, viewerKeys } from "./viewer.js";
import { $ } from "./widgets.js";

function move(to) {
  return ({ shiftKey }) => {
    const from = cursorPlace(), place = from < 0 ? 0 : to(from);
    if (shiftKey) selectRange(from, place);
    moveCursor(place);
  };
}

const GRID_KEYS = {
  arrowleft: move((place) => place - 1),
  arrowright: move((place) => place + 1),
  arrowup: move((place) => placeBelow(place, -1)),
  arrowdown: move((place) => placeBelow(place, 1)),
  home: move(() => 0),
  end: move(() => shown().names.length - 1),
  " ": () => select([shown().names[cursorPlace()]].filter(Boolean)),
  enter: () => shown().names.length && openViewer(shown().names, Math.max(0, cursorPlace())),
  escape: clearSelection,
  delete: unlabelChosen,
  backspace: unlabelChosen,
  a: acceptChosen,
  g: () => selectSection(),
  m: () => redraw({ showMaps: !state.showMaps }),
  n: () => nameClass(chosenNames()),
  t: train,
  "ctrl+a": () => select(shown().names, true),
  class: labelChosen,
};
const COMMON_KEYS = { "ctrl+z": ({ shiftKey }) => (shiftKey ? redo() : undo()), "ctrl+y": redo, "?": showKeys };

// Tells whether the control that has the focus needs this key itself.
function isTaken({ target, key: pressed }) {
  if (target.matches("input[type=range], select")) return /^(Arrow|Home|End|Page)/.test(pressed);
  if (target.matches("button, summary, input[type=checkbox]")) return pressed === " " || pressed === "Enter";
  return target.matches("input");
}

addEventListener("keydown", (event) => {
  if (!state.status || event.altKey || $("dialog.ask[open]") || isTaken(event)) return;
  const keys = { ...COMMON_KEYS, ...($("#viewer").open ? viewerKeys : state.step === "save" ? {} : GRID_KEYS) };
  const name = (event.ctrlKey || event.metaKey ? "ctrl+" : "") + event.key.toLowerCase();
  // By its place, since some keyboards give a digit only with Shift. But without Num Lock, the keypad has arrows.
  const digit = name.startsWith("ctrl+") ? null : /^Digit(\d)$/.exec(event.code)?.[1] ?? /^\d$/.exec(name)?.[0];
  const label = digit && keys.class && state.setup.classes[(Number(digit) + 9) % 10];
  const action = label ? () => keys.class(label) : keys[name];
  if (!action) return;
  event.preventDefault();
  // The mark would land on another image, or in the place of another mark.
  if ($("#viewer").open && pointer.gesture) return;
  // A key that is held a moment too long must not label the next images unseen.
  if (!event.repeat || (!label && /^(arrow|[-+=[\]]$)/.test(name))) action(event);
});

// After a click, Space and Enter are for the images again.
addEventListener("click", ({ detail }) => {
  if (detail && document.activeElement.matches(":is(button, input[type=checkbox]):not(.ask *)")) document.activeElement.blur();
});
