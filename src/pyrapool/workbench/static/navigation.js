// The steps of the page, and going from one to another.

import { redraw, state } from "./state.js";
import { $ } from "./widgets.js";

export const STEPS = { label: "Label", review: "Train", decide: "Decide", save: "Save" };

export function goTo(step, tab) {
  if (tab) state.tabs[step] = tab;
  history.replaceState(null, "", `#${step}`);
  $("#scroller").scrollTop = 0;
  redraw({ step, selected: new Set(), cursor: null });
}

export const firstStep = () => (Object.hasOwn(STEPS, location.hash.slice(1)) ? location.hash.slice(1) : "label");
