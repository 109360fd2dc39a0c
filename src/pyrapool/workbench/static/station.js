// The workbench on a station's records: its parts, and an update against the model that it would replace.

import { post } from "./api.js";
import { goTo } from "./navigation.js";
import { isBusy, redraw, state } from "./state.js";
import { command, inTurn, refresh } from "./sync.js";
import { ask, button, counted, div, icon, key, primary, span, toast } from "./widgets.js";

const PERIODS = [[8, "The last 8 hours"], [24, "The last day"], [Infinity, "The last week"]];

const choice = (ariaLabel, options, chosen, choose) => make("select", { ariaLabel, onchange: ({ target }) => choose(options[target.selectedIndex][0]) },
  ...options.map(([value, text]) => make("option", { selected: value === chosen }, text)));

// The choices of the recipe and of the period, which ends with the last part that was kept.
export function stationChoices() {
  const { recipe, recipes } = state.results.station;
  return [
    recipes.length > 1 && choice("Recipe", recipes.map((each) => [each, `Recipe ${each}`]), recipe, (each) => command("recipe", { recipe: each })),
    choice("Period", PERIODS, state.hours, (hours) => redraw({ hours, revision: state.revision + 1 })),
  ];
}

// The next step, as `advice` in steps.js gives it.
export function stationAdvice(update) {
  const { step, results, status: { changed, station: { line, installed }, saved } } = state, done = results.station.update;
  const updating = primary([done ? "Update again" : "Update", key("T")], update), onTo = (to, text, kind = primary) => kind([text, icon("next")], () => goTo(to));
  if (results.detects) return ["A detector cannot be updated", "Copy these parts to its own folder of images, mark them there, and train again."];
  if (changed) return [`${counted(changed, "part")} labelled${done ? " since the update" : ""}`, "Update when you have been through them. The line's model stays as it is until you save.", updating];
  if (!done) return ["Label the parts that the station got wrong", "Open each with a double click. A wrong label can make defects pass.", ...(step === "label" ? [] : [onTo("label", "Parts")])];
  if (step === "label") return ["The update has all your labels", "Compare it with the old model.", onTo("review", "Compare")];
  if (step === "review") return done.worse ? ["The new model is worse", "Check your labels, and update again.", onTo("save", "Save", button)] : ["Check the parts that flip", "If they are right, save the model.", onTo("save", "Save")];
  if (installed) return ["The new model is on the line", "A running station takes it up within seconds. The old one is kept in the records."];
  if (line) return ["Put the model on the line", "Or save it under another name, to try it first."];
  return [saved.pyra ? "The model is saved" : "Save the model", "Copy it over the recipe's model file, and the station takes it up."];
}

export function updatePanel() {
  const { station: { update }, notes, warning } = state.results;
  if (!update) return div("blank", make("h2", {}, isBusy() ? "Updating" : "No update yet"), make("p", { className: "quiet" }, "An update learns from the parts that you label, and is then compared with the old model."));
  const row = (tag, ...cells) => make("tr", {}, ...cells.map((cell, column) => make(tag, { className: column ? "" : "name" }, cell)));
  return div("sheet",
    make("h2", {}, "Old against new"),
    warning && make("p", { className: "alarm" }, warning),
    make("table", { className: "list" }, row("th", "", "old", "new"), ...update.rows.map(([what, where, old, now]) => row("td", span("", `${what}, `, span("quiet", where)), old, now))),
    make("p", { className: "quiet" }, "The new model has learned from the parts that you labelled, so those flatter it."),
    ...notes.map((note) => make("p", { className: "warning note" }, note)));
}

async function install() {
  const { line } = state.status.station, { warning } = state.results;
  const body = [warning && make("p", { className: "alarm" }, warning), make("p", {}, `This replaces ${line}. A running station takes it up at once.`)].filter(Boolean);
  if (!await ask("Put the new model on the line?", body, warning ? "Replace it all the same" : "Replace it")) return;
  await inTurn(() => post("install", { accept_worse: Boolean(warning) })).catch((error) => toast(error.message));
  await refresh();
}

export function installButton() {
  const { line, installed } = state.status.station ?? {};
  return line && (installed ? make("p", { className: "written" }, icon("check"), span("", `On the line as ${line}`)) : primary("Put it on the line…", install, { disabled: isBusy() }));
}
