// What labelling means for an image's marks, and what can be done to a class.

import { post } from "./api.js";
import { edit } from "./editing.js";
import { boxesIn, classesOf, isDismissed, relabelled, renamed, withBoxes, withGood, withLabels, withoutClass } from "./marks.js";
import { boxesOf, goodOf, labelsOf, marksOf, nowCalled, proposalFor, state, tally, withClass } from "./state.js";
import { ask, counted, toast } from "./widgets.js";

// The marks that each image had before its first box, to which it returns with the loss of its last.
const unboxed = new Map();

// Gives images a class, and tells whether all took it. Where an image may have several, it is added, or taken off if they all have it.
export function label(names, chosen) {
  const setup = withClass(chosen), good = goodOf(setup);
  const adds = tally().several && chosen !== good, removes = adds && names.every((name) => labelsOf(name).includes(chosen));
  const after = (name) => {
    if (!adds) return relabelled(marksOf(name), chosen, good);
    const others = labelsOf(name).filter((each) => ![chosen, good, ""].includes(each));
    return removes && classesOf(boxesOf(name)).includes(chosen) ? null : withLabels(marksOf(name), removes ? others : [...others, chosen], good);
  };
  const marks = names.map((name) => [name, after(name)]).filter(([, each]) => each), left = names.length - marks.length;
  const amount = counted(marks.length, "image"), replaced = adds ? 0 : marks.filter(([name]) => labelsOf(name).some((each) => each !== chosen)).length;
  const follows = marks.some(([name, each]) => classesOf(boxesIn(each)).join() !== classesOf(boxesOf(name)).join()) ? ", boxes included" : "";
  const given = `Labelled ${amount} as ${chosen}${replaced ? `, in place of ${counted(replaced, "earlier label")}` : ""}${follows}`;
  for (const [name] of marks) unboxed.delete(name);
  edit(!marks.length ? `Added the class ${chosen}` : removes ? `Took ${chosen} off ${amount}` : given, marks, setup);
  if (left) toast(`Not changed: ${counted(left, "image")} whose boxes say otherwise. Change or delete the boxes first.`);
  return !left;
}

// What accepting gives an image under a detector: its findings, or else the label of a good part. Null if it must be looked at.
function detected(name, found) {
  const boxes = found?.map(([each, ...rest]) => [nowCalled(each), ...rest]).filter(([each, box]) => each !== state.good && !isDismissed(name, box));
  if (!boxes?.every(([each]) => state.setup.classes.includes(each))) return null;
  return boxes.length ? withBoxes([], boxes) : proposalFor(name)[0] === state.good ? [[state.good, null, ""]] : null;
}

async function acceptDetected(names) {
  const found = await post("proposed", { names, trained: state.results.trained }).catch((error) => toast(error.message));
  if (!found) return;
  // Some may have been labelled while the answer was on its way.
  const offered = names.flatMap((name, index) => (proposalFor(name) ? [[name, detected(name, found[index])]] : []));
  const marks = offered.filter(([, each]) => each), boxes = marks.flatMap(([, each]) => boxesIn(each)).length, left = offered.length - marks.length;
  const rest = left ? `Open the ${counted(left, "image")} in which the model could not mark the defect` : "";
  if (!marks.length) return left && toast(`Nothing accepted. ${rest}.`);
  for (const [name] of marks) unboxed.delete(name);
  edit(`Accepted ${counted(marks.length, "proposal")}${boxes ? `, with ${counted(boxes, "finding")}` : ""}${rest && `. ${rest}`}`, marks);
}

export function accept(names) {
  const proposed = names.filter(proposalFor), marksFor = (name) => withLabels([], proposalFor(name).length ? proposalFor(name) : [""]);
  if (!proposed.length) toast("There is no proposal to accept here.");
  else if (state.results.detects) acceptDetected(proposed);
  else edit(`Accepted ${counted(proposed.length, "proposal")}`, proposed.map((name) => [name, marksFor(name)]));
  return proposed.length > 0;
}

export function unlabel(names, setup = state.setup) {
  const labelled = names.filter((name) => state.marks.has(name)), andBoxes = labelled.some((name) => boxesOf(name).length) ? " and boxes" : "";
  edit(`Removed the labels${andBoxes} of ${counted(labelled.length, "image")}`, labelled.map((name) => [name, []]), setup);
}

// Gives an image, whose marks say what `marks` do, these boxes. The findings at the boxes `dismissed` are not offered again.
export function setBoxes(description, name, marks, boxes, dismissed) {
  if (!boxesIn(marks).length) unboxed.set(name, marks);
  const before = unboxed.get(name)?.filter(([each]) => !each || state.setup.classes.includes(each));
  const after = !boxes.length && before ? before : withBoxes(marks, boxes);
  const setup = { ...withClass(...classesOf(boxes)), dismissed: [...state.setup.dismissed, ...dismissed.map((box) => [name, box])] };
  edit(description + (marks.length && !after.length ? ". The image has no label now" : ""), [[name, after]], setup);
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

const imagesOf = (name) => [...state.marks].filter(([, marks]) => classesOf(marks).includes(name));

// Gives the images of the class `old` the class `name`. If that makes them good parts, they lose its boxes.
function reclass(description, old, name, setup) {
  const turnsGood = name === goodOf(setup) && old !== state.good;
  const marks = imagesOf(old).map(([image, each]) => [image, turnsGood ? withGood(renamed(each, old, name), name) : renamed(each, old, name)]);
  const lost = turnsGood ? marks.reduce((sum, [image, each]) => sum + boxesOf(image).length - boxesIn(each).length, 0) : 0;
  edit(description + (lost ? `, and deleted its ${counted(lost, "box", "boxes")}` : ""), marks, setup);
}

// Renames a class, which merges it into any other of that name.
export function renameClass(old, name) {
  const merges = state.setup.classes.includes(name);
  const classes = state.setup.classes.flatMap((each) => (each !== old ? [each] : merges ? [] : [name]));
  const good = state.good !== old ? state.setup.good : merges ? null : name;
  if (name !== old) reclass(merges ? `Merged ${old} into ${name}` : `Renamed ${old} to ${name}`, old, name, { ...state.setup, classes, good });
}

export const chooseGood = (name) => reclass(`Made ${name} the class of good parts`, name, name, { ...state.setup, good: name });

export function deleteClass(old) {
  const classes = state.setup.classes.filter((each) => each !== old), good = state.setup.good === old ? null : state.setup.good;
  edit(`Deleted the class ${old}`, imagesOf(old).map(([image, each]) => [image, withoutClass(each, old)]), { ...state.setup, classes, good });
}

export const configure = (description, changes) => edit(description, [], { ...state.setup, ...changes });
