// The steps of the page, and going from one to another.

import { redraw, state } from "./state.js";
import { $ } from "./widgets.js";

const STEPS = { label: "Label", review: "Train", part: "Part", decide: "Decide", save: "Save" };
const STATION_STEPS = { label: "Parts", review: "Update", save: "Save" };

export const steps = () => (state.status?.station ? STATION_STEPS : STEPS);

export function goTo(step, tab) {
  if (tab) state.tabs[step] = tab;
  if (step !== firstStep()) history.pushState(null, "", `#${step}`);
  $("#scroller").scrollTop = 0;
  redraw({ step, selected: new Set(), cursor: null });
}

export const firstStep = () => (Object.hasOwn(steps(), location.hash.slice(1)) ? location.hash.slice(1) : "label");

// An open image has an entry in the browser's history, so that Back closes it.
export function noteOpenImage() {
  if ($("#viewer").open && !history.state?.isImageOpen) history.pushState({ isImageOpen: true }, "");
}

addEventListener("popstate", () => {
  document.querySelectorAll("dialog[open]").forEach((dialog) => dialog.close());
  if (firstStep() !== state.step) goTo(firstStep());
});
