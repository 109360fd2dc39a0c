// The steps, and the bar that always says what to do next.

import { nameClass } from "./classes.js";
import { done, redo, undo, undone } from "./editing.js";
import { showKeys } from "./help.js";
import { goTo, steps } from "./navigation.js";
import { JOBS, canTrain, detects, isBusy, state, tally } from "./state.js";
import { stationAdvice } from "./station.js";
import { command } from "./sync.js";
import { $, button, counted, div, icon, iconButton, key, paint, primary, span, toast } from "./widgets.js";

// So many images of each class let a first model be measured.
const FEW = 3;

export function train() {
  if (!state.status.station && !canTrain()) return toast("Label some good parts first, or images of two classes.");
  if (state.step !== "part") goTo("review");
  command("train", { smallest_defect: state.smallestDefect, detect: detects(), unlabelled: state.unlabelled });
}

const trainButton = (kind = primary) => kind([detects() && !state.results?.detects ? "Train a detector" : state.results ? "Train again" : "Train", key("T")], train);
const onTo = (step, text, kind = primary) => kind([text, icon("next")], () => goTo(step));

// The next step as [heading, explanation, ...buttons].
function advice() {
  const { counts, labelled } = tally(), { step, results, status: { changed, good_changed: goodChanged, part_changed: partChanged, saved } } = state;
  const scarce = [...counts].filter(([, count]) => count < FEW).map(([name]) => name);
  if (step !== "label" && !results && state.part.saved.length && canTrain()) {
    return ["A model was saved earlier", "It is under Save. Train again to go on with it: your threshold, rules and zones are kept.", trainButton()];
  }
  if (step !== "label" && !results) {
    return canTrain() ? ["There is no model yet", `It will learn from your ${counted(labelled, "labelled image")}.`, trainButton()]
      : ["Label some images first", "A model needs good parts, or two classes.", onTo("label", "Label")];
  }
  if (!labelled) {
    const naming = primary(["Name their class", key("N")], () => nameClass());
    return state.selected.size ? ["Now say what they show", "Click any that do not belong, to leave them out.", naming]
      : ["Select a few images of one kind", "Click them, or take a whole group with “Select all”. Double-click to look closely."];
  }
  if (!canTrain()) return ["Label another kind", "Select its images, and press N to name their class. The digit keys give the classes that you have."];
  if (!results && labelled === state.names.length) return ["Every image has a label", "Check them if you like, and train a model.", trainButton()];
  if (!results) {
    return scarce.length ? ["Label a few of every kind", `Fewer than ${FEW} so far: ${scarce.slice(0, 3).join(", ")}.`, trainButton(button)]
      : ["Label a few of every kind, then train", "There is no need to label them all: the model will propose the rest.", trainButton()];
  }
  if (changed) return [`${counted(changed, "image")} labelled or changed since training`, "Train again for the model to learn from them.", trainButton()];
  if (goodChanged) return ["The class of good parts has changed since training", "Train again for the verdicts to follow it.", trainButton()];
  if (partChanged) return ["The zones or the cycle time have changed since training", "Train again for the model to follow them.", trainButton()];
  if (step === "label") return ["The model is up to date", "Label more to improve it. To count and measure defects, open images and mark them.", onTo("review", "See the results")];
  if (step === "review") {
    const task = results.detects ? "Open the images that it asks about, and accept or correct its findings" : "Label the images that it asks about, and train again";
    return results.asked.length
      ? [task, "Once the figures are good enough, set up the part.", onTo("part", "Part", button)]
      : ["Look through its mistakes", "Correct any label that is wrong. Then set up the part.", onTo("part", "Part")];
  }
  if (step === "part") {
    return [results.inspects ? "Check that all of the part is inspected" : "Set the scale, if sizes matter", "Zones, the scale and the cycle time are all optional.", onTo("decide", "Decide")];
  }
  if (step === "decide" && state.tabs.decide === "rules") return ["Say which defects a part may have", "The parts that flip show below. The model is saved with the rules.", onTo("save", "Save")];
  if (step === "decide" && !results.scale && results.rules) return ["This model has no threshold to move", "Its rules say what passes.", button("Rules", () => goTo("decide", "rules"))];
  if (step === "decide" && !results.scale) return ["There is nothing to set here", "Go on to save the model.", onTo("save", "Save")];
  if (step === "decide") return ["Choose the threshold", "The parts that flip show below. The model is saved with it.", onTo("save", "Save")];
  return saved.pyra ? ["The model is saved", "To run it, copy a command below into a terminal."] : ["Save the model", "It is one file, with the threshold in it."];
}

function paintGuide() {
  const guide = $("#guide"), { job } = state.status;
  if (!isBusy()) {
    const [heading, text, ...buttons] = state.status.station ? stationAdvice(train) : advice();
    return paint(guide, [heading, text, buttons.map((each) => each.outerHTML)], () => [div("words", make("b", {}, heading), span("quiet", text)), ...buttons]);
  }
  paint(guide, [job.kind, job.stopping], () => [
    div("words", make("b"), make("progress", { ariaLabel: "Progress" })),
    ["train", "update"].includes(job.kind) && button(job.stopping ? "Stopping…" : "Cancel", () => command("cancel"), { disabled: job.stopping }),
  ]);
  const amount = job.total ? `: ${job.done.toLocaleString("en")} of ${job.total.toLocaleString("en")}` : "…";
  guide.querySelector("b").textContent = (job.description || JOBS[job.kind]) + amount;
  const bar = guide.querySelector("progress");
  job.total ? Object.assign(bar, { max: job.total, value: job.done }) : bar.removeAttribute("value");
}

export function paintSteps() {
  document.body.dataset.step = state.step;
  document.title = `${state.folder} · pyrapool workbench`;
  $("#folder").textContent = state.folder;
  paint($("#steps"), state.step, () => Object.entries(steps()).map(([step, name], index) =>
    button([span("number", String(index + 1)), name], () => goTo(step), { className: "step", ariaCurrent: step === state.step ? "step" : null })));
  const { problem, gone, imported } = state.status, isAmiss = state.failure || problem || gone || imported;
  const saving = state.unreachable ? "" : state.unsaved ? "Saving…" : isAmiss ? "" : "Labels saved";
  paint($("#history"), [saving, done.length, undone.length, tally().labelled > 0], () => [
    saving && tally().labelled > 0 && make("span", { className: "saved", title: state.table }, state.unsaved ? "" : icon("check"), span("", saving)),
    iconButton("undo", "Undo (Ctrl+Z)", undo, { disabled: !done.length }),
    iconButton("redo", "Redo (Ctrl+Y)", redo, { disabled: !undone.length }),
    iconButton("keys", "Keys (?)", showKeys),
  ]);
  paintGuide();
}
