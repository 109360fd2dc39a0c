// Starts the page. Every part is painted from `state`, whenever that changes.

import { paintBars } from "./bars.js";
import { deselectHidden } from "./choosing.js";
import { paintClasses } from "./classes.js";
import { decidePanel, paintThreshold } from "./decide.js";
import { paintGrid } from "./grid.js";
import "./keys.js";
import { firstStep } from "./navigation.js";
import { noModel, reviewPanel } from "./review.js";
import { savePanel } from "./save.js";
import { canTrain, isBusy, onRedraw, redraw, state } from "./state.js";
import { paintSteps } from "./steps.js";
import { command, follow, refresh } from "./sync.js";
import { paintViewer } from "./viewer-panels.js";
import { $, paint } from "./widgets.js";

function paintPanel() {
  const { step, results, status } = state, panel = $("#panel");
  if (step === "label") paint(panel, null, () => []);
  else if (!results) paint(panel, [isBusy(), canTrain()], noModel);
  else if (step === "review") paint(panel, [step, results.trained, results.position, isBusy(), canTrain()], reviewPanel);
  else if (step === "decide") paint(panel, [step, results.trained], decidePanel);
  else paint(panel, [step, results.trained, status.saved, isBusy()], savePanel);
}

[deselectHidden, paintSteps, paintClasses, paintBars, paintPanel, paintThreshold, paintGrid, paintViewer].forEach(onRedraw);
addEventListener("resize", () => redraw());
addEventListener("hashchange", () => redraw({ step: firstStep() }));
document.addEventListener("visibilitychange", refresh);

state.step = firstStep();
await follow();
command("scan");
