// Changes to the labels, with undo. Each shows at once, and is taken back if the server cannot store it.

import { post } from "./api.js";
import { redraw, marksOf, revise, state } from "./state.js";
import { forgetLabels, inTurn, refresh, wrote } from "./sync.js";
import { button, toast } from "./widgets.js";

export const done = [], undone = [];

const same = (first, second) => JSON.stringify(first) === JSON.stringify(second);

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
  const changes = last.changes.map(({ name, before, after }) => ({ name, before: after, after: before }));
  const step = { description: last.description, changes, setup: last.setup?.toReversed() ?? null };
  to.push(step);
  store(step, (error) => {
    drop(to, step);
    if (error.status !== 409) from.push(last); // After a conflict it could never succeed.
  });
  toast(`${word}: ${last.description}`);
}

function drop(steps, step) {
  if (steps.includes(step)) steps.splice(steps.indexOf(step), 1);
}

async function store({ description, changes, setup }, onFailure) {
  for (const { name, after } of changes) after.length ? state.marks.set(name, after) : state.marks.delete(name);
  revise({ setup: setup?.[1] ?? state.setup, unsaved: state.unsaved + 1 });
  await inTurn(async () => {
    try {
      const answer = await post("labels", { changes, setup });
      wrote(answer.versions);
      const { setup: stored, good } = answer;
      if (state.unsaved === 1 && !same([stored, good], [state.setup, state.good])) revise({ setup: stored, good });
    } catch (error) {
      forgetLabels();
      onFailure(error);
      redraw({ failure: `Not saved: ${description}. ${error.message}` });
      toast(state.failure);
    }
    redraw({ unsaved: state.unsaved - 1 });
  });
  if (!state.unsaved) refresh();
}

addEventListener("beforeunload", (event) => state.unsaved && event.preventDefault());
