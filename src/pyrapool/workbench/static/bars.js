// The bars round the grid: alarms, notices, the toolbar and the selection's actions.

import { acceptChosen, chosenNames, clearSelection, unlabelChosen } from "./choosing.js";
import { nameClass } from "./classes.js";
import { writeAgain } from "./editing.js";
import { unlabel } from "./labelling.js";
import { goTo } from "./navigation.js";
import { hasMaps, shown, view } from "./sections.js";
import { JOBS, isBusy, proposalFor, redraw, revise, state, unanswered } from "./state.js";
import { stationChoices } from "./station.js";
import { $, button, checkbox, div, iconButton, key, paint, primary, segments, span } from "./widgets.js";

const EMPTY = {
  alike: "Every image has a label.",
  asked: "Every image had a label, so there is nothing to ask about.",
  proposals: "Every image had a label, so there is nothing to propose.",
  mistakes: "No mistakes among the images that were held out.",
};

function emptyText() {
  if (view() === "mistakes" && !Object.keys(state.results.held).length) return "No image could be held out, so its mistakes are not known.";
  return EMPTY[view()] ?? "";
}

function banner(className, text, dismiss, action) {
  return div(`banner ${className}`, span("", text), action, dismiss && iconButton("close", "Dismiss", dismiss));
}

function paintMessages() {
  const { problem, gone, job, grouping, notices, imported } = state.status;
  const hide = (id) => () => { state.dismissed.add(id); redraw(); };
  const isShown = (text) => text && !state.dismissed.has(text), jobId = job && `job ${job.id}`;
  const failed = job?.error && isShown(jobId) && `${JOBS[job.kind]} failed. ${job.error}`;
  paint($("#alarms"), [unanswered(), problem, gone, state.failure, failed, jobId], () => [
    state.unreachable && banner("alarm", unanswered()),
    gone && banner("alarm", `${state.table} is gone. The labels are now only in the running workbench.`, null, button("Write it again", writeAgain)),
    problem && banner("alarm", `No label can be saved until the table is mended. ${problem}`),
    state.failure && banner("alarm", state.failure, () => redraw({ failure: "" })),
    failed && banner("alarm", failed, hide(jobId)),
  ]);
  const taken = imported && `The labels are taken from ${imported}. Your files stay as they are: changes go into a table of their own.`;
  const startOver = () => unlabel([...state.marks.keys()], { ...state.setup, classes: [] });
  const texts = state.step === "label" ? [taken, grouping?.error && `Look-alikes cannot be found. ${grouping.error}`, ...notices] : notices;
  paint($("#notices"), texts.filter(isShown), () => texts.filter(isShown).map((text) =>
    banner("note", text, hide(text), text === taken && button("Start without them", startOver, { className: "button small" }))));
}

function tabs() {
  if (state.step === "label") return [state.status.station ? ["kept", "By verdict"] : ["alike", "Look-alikes"], ["classes", "By class"]];
  const { asked, proposals, mistakes } = state.results, open = (names) => names.filter((name) => !state.marks.has(name)).length;
  const tab = (id, text, count) => [id, [text, span("count", count.toLocaleString("en"))]];
  return [tab("asked", "Questions", open(asked)), tab("proposals", "Proposals", open(Object.keys(proposals))), tab("mistakes", "Mistakes", Object.values(mistakes).flat().length)];
}

function paintToolbar() {
  const toolbar = $("#toolbar"), { grouping } = state.status, isGrouping = view() === "alike" && grouping?.state === "running";
  toolbar.hidden = !(state.step === "label" || (state.step === "review" && state.results && !state.status.station));
  if (toolbar.hidden) return;
  const showGroups = () => { goTo("label"); revise({ groups: state.newGroups, newGroups: null }); };
  const resize = ({ target }) => redraw({ tileSize: Number(target.value) });
  paint(toolbar, [state.revision, view(), isGrouping, state.showMaps], () => [
    segments(tabs(), view(), (tab) => goTo(state.step, tab)),
    view() === "alike" && checkbox("Hide labelled", state.hideLabelled, (hideLabelled) => redraw({ hideLabelled })),
    ...(view() === "kept" ? stationChoices() : []),
    hasMaps() && checkbox("Heat maps", state.showMaps, (showMaps) => redraw({ showMaps })),
    hasMaps() && state.showMaps && span("heat-key quiet", "faint", make("i"), "strong"),
    isGrouping && span("working quiet"),
    view() === "alike" && state.newGroups && primary("Show the new groups", showGroups, { className: "button primary small" }),
    make("label", { className: "option size" }, "Size", make("input", { type: "range", min: 72, max: 312, step: 20, value: state.tileSize, oninput: resize })),
  ]);
  const amount = grouping?.description === "Finding look-alikes" ? `: ${grouping.done.toLocaleString("en")} of ${grouping.total.toLocaleString("en")}` : "…";
  if (isGrouping) toolbar.querySelector(".working").textContent = `Finding look-alikes${amount}`;
}

function paintSelection() {
  const names = state.selected.size ? chosenNames() : [], bar = $("#selection");
  const accepts = state.step !== "label" && names.some(proposalFor), removes = names.some((name) => state.marks.has(name));
  bar.hidden = !names.length;
  paint(bar, [names.length, accepts, removes], () => [
    make("b", {}, `${names.length.toLocaleString("en")} selected`),
    button(["Label as…", key("N")], () => nameClass()),
    accepts && button(["Accept", key("A")], acceptChosen),
    removes && button(["Unlabel", key("Del")], unlabelChosen),
    iconButton("close", "Deselect (Esc)", clearSelection),
  ]);
}

export function paintBars() {
  paintMessages();
  paintToolbar();
  paintSelection();
  const isEmpty = !shown().names.length && (state.step === "label" || state.results) && !(isBusy() && state.step !== "label");
  const unfinished = ["asked", "proposals"].includes(view()) && state.names.some((name) => !state.marks.has(name));
  $("#empty").textContent = !isEmpty ? "" : unfinished ? "Nothing has been proposed. Train again for proposals." : emptyText();
}
