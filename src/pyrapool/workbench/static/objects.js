// What can be done to the objects and findings of the open image. Each action is one step of undo.

import { askForClass, setBoxes } from "./labelling.js";
import { isDismissed, isSamePlace, isWithin } from "./marks.js";
import { allFindings, change, covers, isFinding, isOutline, isReady, items, objects, openMarks, pen, stage, takePen } from "./opened.js";
import { areaOf, boundsOf, fillBox, intersect, partsOf, subtract, union } from "./runs.js";
import { goodOf, withClass } from "./state.js";
import { counted, toast } from "./widgets.js";

export const nounFor = (item) => (isFinding(item) ? "finding" : isOutline(item) ? "outline" : "box");
const one = (item) => `${nounFor(item) === "outline" ? "an" : "a"} ${nounFor(item)}`;
const outline = (label, mask) => ({ label, box: boundsOf(mask, stage), mask });
const touches = (item, runs) => isOutline(item) && intersect(item.mask, runs).length > 0;

// Tells whether a mark can have this class, and says so if not.
export function canMark(label) {
  if (label !== goodOf(withClass(label))) return true;
  toast(`Only defects are marked. To label the whole image ${label}, press Esc first.`);
  return false;
}

export async function askWhat(title = "What does it show?") {
  const label = await askForClass(title, "Label", { value: pen() });
  return label && canMark(label) ? label : null;
}

// Puts the objects `added` in the place of the items `removed`, and asks for the class of any that has none.
async function replace(description, removed, added) {
  if (!isReady()) return;
  const { name } = stage, asked = added.every(({ label }) => label) || await askWhat();
  if (!asked || name !== stage.name) return;
  if (asked !== true) takePen(asked);
  const kept = objects().filter(({ id }) => !removed.some((item) => item.id === id));
  const after = [...kept, ...added.map((item) => ({ ...item, label: item.label || asked }))];
  // A finding that was corrected or deleted has been dealt with, and must not be offered again.
  const dismissed = allFindings().filter((each) => !isDismissed(name, each.box)
    && removed.some((item) => (isFinding(item) ? item.id === each.id : covers(item, each))) && !after.some((object) => covers(object, each)));
  setBoxes(description, name, openMarks(), after.map(({ label, box, mask }) => [label, box, mask]), dismissed.map(({ box }) => box));
  change({ chosen: null });
}

export const acceptFindings = (found) => replace(`Accepted ${counted(found.length, "finding")}`, found, found);
export const remove = (item) => replace(`${isFinding(item) ? "Dismissed" : "Deleted"} ${one(item)}`, [item], []);

export function drawBox(box) {
  if (pen()) takePen(pen());
  replace("Drew a box", [], [{ label: pen(), box, mask: "" }]);
}

export const relabel = (item, label) => replace(`Labelled ${one(item)} as ${label}`, [item], [{ ...item, label }]);

// An outline is cut to its new box.
export function reshape(item, box) {
  if (!isOutline(item)) return replace(`Changed ${one(item)}`, [item], [{ ...item, box }]);
  const mask = intersect(item.mask, fillBox(box, stage));
  if (areaOf(mask) === areaOf(item.mask)) return toast("The corners only cut an outline down. Add to it with the brush.");
  replace(`Changed ${one(item)}`, [item], mask.length ? [outline(item.label, mask)] : []);
}

// Adds pixels. They join the outlines of their class among `candidates` that they touch, and take the place of a bare box round them.
export function addPixels(runs, label, candidates) {
  if (!runs.length) return;
  const own = candidates.filter((item) => item.label === label), joined = own.filter((item) => touches(item, runs));
  const added = outline(label, union([runs, ...joined.map(({ mask }) => mask)]));
  const bare = own.filter((item) => !item.mask && !isFinding(item) && (isWithin(added.box, item.box) || isSamePlace(added.box, item.box)));
  if (label) takePen(label);
  replace(joined.length ? `Added to ${one(joined[0])}` : "Drew an outline", [...joined, ...bare.slice(0, 1)], [added]);
}

// A stroke that starts on an outline goes on with it, whatever the pen's class.
export const paintStroke = (runs, start) => addPixels(runs, items().find((item) => touches(item, start))?.label ?? pen(), items());

// What is rubbed in two becomes two objects, since defects are counted.
export function erase(runs) {
  const touched = items().filter((item) => touches(item, runs));
  if (!touched.length) return toast(objects().some(isOutline) ? "The eraser met no outline." : "The eraser rubs out outlines. To delete a box, click it and press Del.");
  const left = touched.flatMap(({ label, mask }) => partsOf(subtract(mask, runs), stage).map((part) => outline(label, part)));
  replace(`Erased from ${one(touched[0])}`, touched, left);
}
