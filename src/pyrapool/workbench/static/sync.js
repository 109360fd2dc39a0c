// Keeps `state` in step with the server, which other tabs and programs may change too.

import { get, post } from "./api.js";
import { nowCalled, redraw, revise, state } from "./state.js";
import { toast } from "./widgets.js";

const BUSY_MILLISECONDS = 400, IDLE_MILLISECONDS = 1500;

// The version of each part that `state` holds.
let held = {}, queue = Promise.resolve();

// Requests that read or write labels take turns, so that an old answer never replaces a newer one.
export function inTurn(work) {
  const result = queue.then(work);
  queue = result.catch(() => {});
  return result;
}

// Notes this tab's own edit, which took the labels from one version to the next.
export function wrote([before, after]) {
  if (held.labels === before) held.labels = after;
}

export const forgetLabels = () => delete held.labels;

// The model's answers, in the present names of its classes.
function inPresentNames(results, status) {
  for (const answer of [results?.proposals, results?.held].flatMap((each) => Object.values(each ?? {}))) {
    answer.labels &&= [...new Set(answer.labels.map((label) => nowCalled(label, status)))];
  }
  return results;
}

const PARTS = {
  images: ({ folder, table, names }) => ({ folder, table, names }),
  labels: ({ marks, setup, good }) => ({ marks: new Map(Object.entries(marks)), setup, good }),
  results: (results) => (state.isSliding && results?.trained === state.results.trained ? { results } : { results, position: results?.position ?? 0 }),
  part: (part) => ({ part }),
  // Images must not move under the hand of someone who is labelling them.
  groups: (groups) => (isLabelling() ? { newGroups: groups } : { groups, newGroups: null, cursor: state.step === "label" ? null : state.cursor }),
};

const isLabelling = () => state.step === "label" && state.tabs.label === "alike" && "groups" in held
  && (state.selected.size || document.querySelector("#scroller").scrollTop || document.querySelector("dialog[open]") || state.cursor);

export const refresh = () => inTurn(async () => {
  try {
    const status = await get("status"), earlier = state.status;
    if (status.session !== earlier?.session) held = {};
    if (JSON.stringify(status.renamed) !== JSON.stringify(earlier?.renamed)) delete held.results;
    const stale = Object.keys(PARTS).filter((part) => held[part] !== status.versions[part]);
    const answers = await Promise.all(stale.map((part) => get(part)));
    stale.forEach((part, index) => {
      if (part === "labels" && state.unsaved) return; // It lacks the edits that still wait their turn.
      revise(PARTS[part](part === "results" ? inPresentNames(answers[index], status) : answers[index]));
      held[part] = status.versions[part];
    });
    if (state.unreachable || JSON.stringify(status) !== JSON.stringify(earlier)) redraw({ status, unreachable: "" });
  } catch (error) {
    redraw({ unreachable: error.message });
  }
});

// Asks the server to do something, and shows what comes of it.
export async function command(route, body) {
  await inTurn(() => post(route, body)).catch((error) => toast(error.message));
  await refresh();
}

export async function follow() {
  if (!state.status || !document.hidden) await refresh();
  const isWorking = !state.unreachable && [state.status?.job, state.status?.grouping].some((job) => job?.state === "running");
  setTimeout(follow, isWorking ? BUSY_MILLISECONDS : IDLE_MILLISECONDS);
}
