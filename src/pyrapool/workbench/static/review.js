// The head of the training screen: the model's held-out figures, its notes, and the options of the next training.

import { canDetect, canTrain, detects, isBusy, redraw, state } from "./state.js";
import { train } from "./steps.js";
import { ask, button, checkbox, counted, div, figure, span } from "./widgets.js";

const POOL = [[null, "Unless they would take long"], [true, "Always"], [false, "Never"]];

async function openOptions() {
  const size = make("input", { type: "number", min: 1, step: "any", value: state.smallestDefect ?? "", placeholder: "any" });
  let detect = detects();
  const pool = make("select", {}, ...POOL.map(([value, text]) => make("option", { selected: value === state.unlabelled }, text)));
  const body = [
    make("label", {}, "The smallest defect's width, in pixels", size),
    make("p", { className: "quiet" }, "Large images are shrunk as far as this allows, which makes the model faster."),
    make("label", {}, "Learn from the unlabelled images too", pool),
    ...(canDetect() ? [checkbox("Learn to find each defect, from the boxes and masks", detect, (on) => { detect = on; })] : []),
  ];
  if (!await ask("Training options", body, "Train")) return;
  redraw({ smallestDefect: size.valueAsNumber || null, unlabelled: POOL[pool.selectedIndex][0], detect: detect === detects() ? state.detect : detect });
  train();
}

const optionsButton = () => button("Training options…", openOptions, { className: "button small", disabled: isBusy() || !canTrain() });

export function noModel() {
  const text = isBusy() ? "The first training takes the longest, since every image is read. You can go on labelling meanwhile."
    : "Training measures the model on images that it did not learn from, shows its mistakes, and proposes labels for the rest.";
  return div("blank", make("h2", {}, isBusy() ? "Training" : "No model yet"), make("p", { className: "quiet" }, text), !isBusy() && canTrain() && optionsButton());
}

export function reviewPanel() {
  const { summary, headlines, warning, notes, tested, unapplied, chosen_on_test: chosenOnTest, gives_verdicts: givesVerdicts } = state.results;
  const noVerdict = !givesVerdicts && (state.good ? "It gives no pass or fail, which takes some good parts, and a class on every labelled image."
    : "It gives no pass or fail, since no class is that of good parts. A class's menu can say which is.");
  const heading = [make("h2", {}, summary), span("quiet", tested ? "Measured on the test part" : "Measured on held-out images"), optionsButton()];
  return div("sheet",
    div("sheet-head", ...heading),
    headlines.length > 0 && div("figures", ...headlines.map(figure)),
    ...[warning, chosenOnTest, ...unapplied].map((text) => text && make("p", { className: "warning" }, text)),
    noVerdict && make("p", { className: state.good ? "warning" : "quiet" }, noVerdict),
    notes.length > 0 && make("details", {}, make("summary", {}, `${counted(notes.length, "note")} from training`), ...notes.map((note) => make("p", {}, note))));
}
