// Changes to the labels, with undo. Each shows at once, and is taken back if the server refuses it.
// While the server does not answer, changes wait here, in order.

import { post } from "./api.js";
import { goodOf, marksOf, redraw, revise, state } from "./state.js";
import { forgetLabels, inTurn, refresh, wrote } from "./sync.js";
import { button, counted, toast } from "./widgets.js";

// Each holds steps: { description, changes: [{ name, before, after }], setup: null or [before, after] }.
export const done = [], undone = [];
const failed = [], listeners = [], RETRY_MILLISECONDS = 1000;
// The steps that the alarm "Not saved" stands for, each with its `reason`.
let refused = [];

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
  store(step, (error) => {
    drop(done, step);
    sayRefused([...(state.failure ? refused : []), { ...step, reason: error.message }]);
    toast("Not saved");
  });
  toast(description, button("Undo", undo));
}

export const undo = () => replay(done, undone, "Undone");
export const redo = () => replay(undone, done, "Redone");

export const writeAgain = () => store({ changes: [], setup: null }, (error) => toast(error.message));

const namesIn = (steps) => [...new Set(steps.flatMap(({ changes }) => changes.map(({ name }) => name)))];

function sayRefused(steps) {
  refused = steps;
  const names = namesIn(steps), listed = names.length ? ` (${names.slice(0, 20).join(", ")}${names.length > 20 ? ", …" : ""})` : "";
  const what = steps.length === 1 ? steps[0].description : `${steps.length} changes to ${counted(names.length, "image")}`;
  redraw({ failure: steps.length ? `Not saved: ${what}${listed}. ${steps.at(-1).reason}` : "" });
}

// A refused step needs no alarm once all that it concerned has been stored anew.
function sayStored(step) {
  const names = new Set(namesIn([step]));
  const isMadeUp = ({ changes }) => (changes.length ? changes.every(({ name }) => names.has(name)) : step.setup);
  if (state.failure) sayRefused(refused.filter((each) => !isMadeUp(each)));
}

function replay(from, to, word) {
  const last = from.pop();
  if (!last) return;
  const step = reversed(last);
  to.push(step);
  store(step, (error) => {
    drop(to, step);
    if (error.status !== 409) from.push(last); // After a conflict it could never succeed.
    toast(`Not ${word.toLowerCase()}: ${last.description}. ${error.message}`);
  });
  listeners.forEach((listener) => listener(namesIn([step])));
  toast(`${word}: ${last.description}`);
}

function drop(steps, step) {
  if (steps.includes(step)) steps.splice(steps.indexOf(step), 1);
}

function show({ changes, setup }) {
  for (const { name, after } of changes) after.length ? state.marks.set(name, after) : state.marks.delete(name);
  revise(setup ? { setup: setup[1], good: goodOf(setup[1]) } : {});
}

async function postUntilAnswered(body) {
  for (;;) {
    try {
      return await post("labels", body);
    } catch (error) {
      if (error.status) throw error;
      redraw({ unreachable: error.message });
      await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
    }
  }
}

async function store(step, onFailure) {
  const body = { changes: step.changes, setup: step.setup, table: state.table };
  show(step);
  redraw({ unsaved: state.unsaved + 1 });
  await inTurn(async () => {
    try {
      const { versions, setup, good } = await postUntilAnswered(body);
      wrote(versions);
      sayStored(step);
      if (state.unsaved === 1 && !same([setup, good], [state.setup, state.good])) revise({ setup, good });
    } catch (error) {
      failed.push(step);
      forgetLabels();
      onFailure(error);
    }
    redraw({ unsaved: state.unsaved - 1 });
    while (!state.unsaved && failed.length) show(reversed(failed.pop()));
  });
  if (!state.unsaved) refresh();
}

addEventListener("beforeunload", (event) => state.unsaved && event.preventDefault());
