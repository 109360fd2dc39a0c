// Starts the page. Every part is painted from `state`, whenever that changes.

import { paintBars } from "./bars.js";
import { deselectHidden } from "./choosing.js";
import { paintClasses } from "./classes.js";
import { decidePanel, paintThreshold } from "./decide.js";
import { paintGrid } from "./grid.js";
import "./keys.js";
import { firstStep, noteOpenImage } from "./navigation.js";
import { paintNumbers, partPanel } from "./part.js";
import { noModel, reviewPanel } from "./review.js";
import { paintRules } from "./rules.js";
import { earlierModels, savePanel } from "./save.js";
import { canTrain, isBusy, onRedraw, redraw, state } from "./state.js";
import { updatePanel } from "./station.js";
import { paintSteps } from "./steps.js";
import { command, follow, refresh } from "./sync.js";
import { paintViewer } from "./viewer-panels.js";
import { $, paint } from "./widgets.js";

function paintPanel() {
  const { step, results, status, part } = state, panel = $("#panel");
  if (step === "label") paint(panel, null, () => []);
  else if (!results) paint(panel, [step, isBusy(), canTrain(), part.saved], () => (step === "save" && part.saved.length ? earlierModels() : noModel()));
  else if (results.station && !(step === "save" && results.station.update)) paint(panel, [step, results.trained, isBusy()], updatePanel);
  else if (step === "review") paint(panel, [step, results.trained, results.headlines, results.chosen_on_test, isBusy(), canTrain()], reviewPanel);
  else if (step === "part") paint(panel, [step, results.trained, results.cycle, part.zones, part.problem, isBusy()], partPanel);
  else if (step === "decide") paint(panel, [step, results.trained, state.tabs.decide, results.rules?.unit], decidePanel);
  else paint(panel, [step, results.trained, results.contents, status.saved, status.station, part.saved, isBusy()], savePanel);
}

[deselectHidden, paintSteps, paintClasses, paintBars, paintPanel, paintThreshold, paintRules, paintNumbers, paintGrid, paintViewer, noteOpenImage].forEach(onRedraw);
addEventListener("resize", () => redraw());
document.addEventListener("visibilitychange", refresh);

state.step = firstStep();
await follow();
command("scan");
