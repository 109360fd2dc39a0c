// Saving the model or its ONNX graph, and the commands that run it.

import { post } from "./api.js";
import { isBusy, state } from "./state.js";
import { installButton } from "./station.js";
import { command, inTurn, refresh } from "./sync.js";
import { ask, button, div, icon, primary, span, toast } from "./widgets.js";

let name = "model";

async function save(kind) {
  try {
    await inTurn(() => post("save", { name, kind })); // A threshold may still be on its way.
    await refresh();
  } catch (error) {
    if (error.status !== 409) return toast(error.message);
    const text = `${error.message}${kind === "pyra" ? " A line that is running it will take up the new model." : ""}`;
    if (await ask("Replace the earlier file?", [make("p", {}, text)], "Replace")) command("save", { name, kind, replace: true });
  }
}

function commandRow([purpose, line]) {
  const copy = () => navigator.clipboard.writeText(line).then(() => toast("Copied"), () => toast("Select the command, and press Ctrl+C."));
  return div("command", span("", purpose), make("code", { textContent: line }), button("Copy", copy, { className: "button small" }));
}

const facts = (contents) => contents.length > 0 && div("facts", ...contents.flatMap(([what, words]) => [span("quiet", what), span("", words)]));

// The files that were saved before and are still as they were, also by an earlier run of the workbench.
export function earlierModels(except = null) {
  const details = ({ path, contents, commands }, place) => div("sheet",
    make("details", { className: "earlier", open: !state.results && !place }, make("summary", {}, `Saved earlier: ${path}`), facts(contents) || "", ...commands.map(commandRow)));
  return state.part.saved.filter(({ path }) => path !== except).map(details);
}

export function savePanel() {
  const { pyra, onnx } = state.status.saved, { summary, warning, inspects, detects, contents, unapplied } = state.results, disabled = isBusy();
  const written = ({ path }) => make("p", { className: "written" }, icon("check"), span("", `Saved as ${path}`));
  const field = make("input", { id: "model-name", value: name, maxLength: 100, oninput: ({ target }) => { name = target.value.trim(); } });
  const outputs = detects ? "the probabilities and the detector's maps, but no verdict" : inspects ? "the probabilities, the verdict and the anomaly map" : "the probabilities";
  return [
    div("sheet",
      div("sheet-head", make("h2", {}, summary)),
      facts(contents),
      ...[warning, ...unapplied].map((text) => text && make("p", { className: "warning" }, text)),
      installButton(),
      make("form", { className: "naming", onsubmit: (event) => { event.preventDefault(); save("pyra"); } },
        make("label", {}, "Name", field), (pyra || state.status.station?.line ? button : primary)("Save the model", null, { type: "submit", disabled })),
      ...(pyra ? [written(pyra), ...pyra.commands.map(commandRow)] : [])),
    div("sheet",
      div("sheet-head", make("h2", {}, "For your own software")),
      make("p", { className: "quiet" }, `An ONNX graph runs wherever ONNX Runtime does, without Python. It takes the pixels, and gives ${outputs}. A test image and its answer are saved beside it.`),
      button("Export ONNX", () => save("onnx"), { disabled }),
      onnx && written(onnx)),
    ...earlierModels(pyra?.path),
  ];
}
