// Changes to the labels, with undo. Each shows at once, and is taken back if the server cannot store it.

import { post } from "./api.js";
import { redraw, marksOf, revise, state } from "./state.js";
import { forgetLabels, inTurn, refresh, wrote } from "./sync.js";
import { $, button, toast } from "./widgets.js";

// Each holds steps: { description, changes: [{ name, before, after }], setup: null or [before, after] }.
export const done = [], undone = [];
const failed = [], listeners = [];

// `listener` hears the names of the images that an undo or a redo has changed.
export const onReplay = (listener) => listeners.push(listener);

const same = (first, second) => JSON.stringify(first) === JSON.stringify(second);

const reversed = ({ description, changes, setup }) =>
  ({ description, changes: changes.map(({ name, before, after }) => ({ name, before: after, after: before })), setup: setup && [setup[1], setup[0]] });

// Gives images new marks, and perhaps the classes a new setup. `marks` are [name, marks] pairs.
export function edit(description, marks, setup = state.setup) {
  const changes = marks.map(([name, after]) => ({ name, before: marksOf(name), after })).filter(({ before, after }) => !same(before, after));
  const step = { description, changes, setup: same(setup, state.setup) ? null : [state.setup, setup] };
  if (!changes.length && !step.setup) return;
  undone.length = 0;
  done.push(step);
  store(step, () => drop(done, step));
  toast(description, button("Undo", undo));
}

export const undo = () => replay(done, undone, "Undone");
export const redo = () => replay(undone, done, "Redone");

function replay(from, to, word) {
  const last = from.pop();
  if (!last) return;
  const step = reversed(last);
  to.push(step);
  store(step, (error) => {
    drop(to, step);
    if (error.status !== 409) from.push(last); // After a conflict it could never succeed.
  });
  listeners.forEach((listener) => listener(step.changes.map(({ name }) => name)));
  toast(`${word}: ${last.description}`);
}

function drop(steps, step) {
  if (steps.includes(step)) steps.splice(steps.indexOf(step), 1);
}

function show({ changes, setup }) {
  for (const { name, after } of changes) after.length ? state.marks.set(name, after) : state.marks.delete(name);
  revise({ setup: setup?.[1] ?? state.setup });
}

async function store(step, onFailure) {
  show(step);
  redraw({ unsaved: state.unsaved + 1 });
  await inTurn(async () => {
    try {
      const { versions, setup, good } = await post("labels", { changes: step.changes, setup: step.setup });
      wrote(versions);
      if (state.unsaved === 1 && !same([setup, good], [state.setup, state.good])) revise({ setup, good });
    } catch (error) {
      failed.push(step);
      forgetLabels();
      onFailure(error);
      redraw({ failure: `Not saved: ${step.description}. ${error.message}` });
      toast($("#viewer").open ? state.failure : "Not saved");
    }
    redraw({ unsaved: state.unsaved - 1 });
    // The server may not answer, so what it has not stored is taken back here.
    while (!state.unsaved && failed.length) show(reversed(failed.pop()));
  });
  if (!state.unsaved) refresh();
}

addEventListener("beforeunload", (event) => state.unsaved && event.preventDefault());
