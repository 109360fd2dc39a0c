// What labelling means for an image's marks, and what can be done to a class.

import { edit } from "./editing.js";
import { boxesOf, labelsOf, marksOf, proposalFor, state, tally } from "./state.js";
import { ask, counted, toast } from "./widgets.js";

const distinct = (marks) => [...new Map(marks.map((mark) => [JSON.stringify(mark), mark])).values()];
const withClass = (...labels) => ({ ...state.setup, classes: [...new Set([...state.setup.classes, ...labels.filter(Boolean)])] });

// The image's marks with these labels for the whole of it. A mask stays with a defect, whatever its name.
function relabelled(name, labels) {
  const whole = marksOf(name).filter(([, box]) => !box);
  const marks = labels.flatMap((label) => {
    const own = whole.filter(([each]) => each === label);
    if (own.length) return own;
    return labels.length === 1 && whole.length && label !== state.good ? whole.map(([, , mask]) => [label, null, mask]) : [[label, null, ""]];
  });
  return distinct([...marks, ...boxesOf(name)]);
}

// Gives images a class. Where an image may have several, it is added, or taken off if they all have it.
export function label(names, chosen) {
  const boxed = new Set(chosen === state.good ? names.filter((name) => boxesOf(name).some(([each]) => each !== chosen)) : []);
  const free = names.filter((name) => !boxed.has(name));
  const adds = tally().several && chosen !== state.good, removes = adds && free.every((name) => labelsOf(name).includes(chosen));
  const others = (name) => (adds ? labelsOf(name).filter((each) => ![chosen, state.good, ""].includes(each)) : []);
  const marks = free.map((name) => [name, relabelled(name, removes ? others(name) : [...others(name), chosen])]);
  const amount = counted(free.length, "image"), replaced = adds ? 0 : free.filter((name) => labelsOf(name).some((each) => each !== chosen)).length;
  const given = `Labelled ${amount} as ${chosen}${replaced ? `, in place of ${counted(replaced, "earlier label")}` : ""}`;
  edit(!names.length ? `Added the class ${chosen}` : removes ? `Took ${chosen} off ${amount}` : given, marks, withClass(chosen));
  if (boxed.size) toast(`Not labelled ${chosen}: ${counted(boxed.size, "image")} with boxes round defects. Delete the boxes first.`);
}

export function accept(names) {
  const proposed = names.filter(proposalFor);
  const marks = proposed.map((name) => [name, relabelled(name, proposalFor(name).length ? proposalFor(name) : [""])]);
  if (marks.length) edit(`Accepted ${counted(marks.length, "proposal")}`, marks);
  else toast("There is no proposal to accept here.");
  return marks.length > 0;
}

export function unlabel(names, setup = state.setup) {
  const labelled = names.filter((name) => state.marks.has(name)), andBoxes = labelled.some((name) => boxesOf(name).length) ? " and boxes" : "";
  edit(`Removed the labels${andBoxes} of ${counted(labelled.length, "image")}`, labelled.map((name) => [name, []]), setup);
}

// Gives an image these boxes. Its own label follows them, unless it says something that they never did.
export function setBoxes(description, name, boxes) {
  const earlier = boxesOf(name).map(([each]) => each), now = boxes.map(([each]) => each);
  let whole = marksOf(name).filter(([, box]) => !box);
  if (boxes.length && (whole.length || !earlier.length)) {
    whole = whole.filter(([each]) => each && each !== state.good && (now.includes(each) || !earlier.includes(each)));
    const lacking = tally().several ? now.filter((each) => !whole.some(([own]) => own === each)) : whole.length ? [] : [now[0]];
    whole.push(...lacking.map((each) => [each, null, ""]));
  }
  edit(description, [[name, distinct([...whole, ...boxes])]], withClass(...now));
}

// Asks for the name of a class. One that differs from an existing name only in its capitals is that class.
export async function askForClass(title, confirm, { value = "", hint = "", except = null } = {}) {
  const input = make("input", { value, required: true, maxLength: 100, pattern: "[^\\|]*[^\\|\\s][^\\|]*", autocomplete: "off", ariaLabel: "Class", title: "A name without |" });
  const others = state.setup.classes.filter((each) => each !== except);
  const list = make("datalist", { id: "class-names" }, ...others.map((each) => make("option", { value: each })));
  input.setAttribute("list", list.id);
  const answer = ask(title, [input, list, make("p", { className: "quiet" }, hint)], confirm);
  input.select();
  if (!await answer) return null;
  const typed = input.value.normalize("NFC").trim();
  return others.find((each) => each === typed) ?? others.find((each) => each.toLowerCase() === typed.toLowerCase()) ?? typed;
}

// Renames a class, which merges it into any other of that name.
export function renameClass(old, name) {
  const merges = state.setup.classes.includes(name);
  const marks = [...state.marks].map(([image, each]) => [image, distinct(each.map(([own, ...rest]) => [own === old ? name : own, ...rest]))]);
  const classes = state.setup.classes.flatMap((each) => (each !== old ? [each] : merges ? [] : [name]));
  const good = state.good !== old ? state.setup.good : merges ? null : name;
  if (name !== old) edit(merges ? `Merged ${old} into ${name}` : `Renamed ${old} to ${name}`, marks, { ...state.setup, classes, good });
}

export function deleteClass(old) {
  const marks = [...state.marks].map(([image, each]) => [image, each.filter(([own]) => own !== old)]);
  const classes = state.setup.classes.filter((each) => each !== old), good = state.setup.good === old ? null : state.setup.good;
  edit(`Deleted the class ${old}`, marks, { ...state.setup, classes, good });
}

export const configure = (description, changes) => edit(description, [], { ...state.setup, ...changes });
