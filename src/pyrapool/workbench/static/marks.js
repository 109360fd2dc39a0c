// The rules that keep an image's marks true to each other. Nothing here stores anything.

import { state, tally } from "./state.js";

export const distinct = (marks) => [...new Map(marks.map((mark) => [JSON.stringify(mark), mark])).values()];
export const wholeOf = (marks) => marks.filter(([, box]) => !box);
export const boxesIn = (marks) => marks.filter(([, box]) => box);
export const classesOf = (marks) => [...new Set(marks.map(([label]) => label))];
export const renamed = (marks, old, name) => distinct(marks.map(([label, ...rest]) => [label === old ? name : label, ...rest]));

// The marks with these labels for the whole image. A mask stays with a defect, whatever its name.
export function withLabels(marks, labels, good) {
  const whole = wholeOf(marks);
  const given = labels.flatMap((label) => {
    const own = whole.filter(([each]) => each === label);
    if (own.length) return own;
    return labels.length === 1 && whole.length && label !== good ? whole.map(([, , mask]) => [label, null, mask]) : [[label, null, ""]];
  });
  return distinct([...given, ...boxesIn(marks)]);
}

// The marks with these boxes, and no label `dropped`. The image's own label follows its boxes, unless it says something that they never did.
export function withBoxes(marks, boxes, dropped = state.good) {
  const earlier = classesOf(boxesIn(marks)), now = classesOf(boxes);
  if (earlier.length && !wholeOf(marks).length) return distinct(boxes); // As imported: the boxes alone label it.
  const kept = wholeOf(marks).filter(([label]) => label && label !== dropped && (now.includes(label) || !earlier.includes(label)));
  const lacking = tally().several ? now.filter((label) => !classesOf(kept).includes(label)) : kept.length ? [] : now.slice(0, 1);
  return distinct([...kept, ...lacking.map((label) => [label, null, ""]), ...boxes]);
}

export const withoutClass = (marks, label) =>
  (classesOf(marks).includes(label) ? withBoxes(marks, boxesIn(marks).filter(([each]) => each !== label), label) : marks);

// A good part has no boxes or masks, and a part with any other mark is not good.
export function withGood(marks, good) {
  const defects = withoutClass(marks, good);
  return defects.length ? defects : [[good, null, ""]];
}

// The marks once the image is given the one class `label`, or null if only the user can say what becomes of its boxes.
export function relabelled(marks, label, good) {
  const boxed = classesOf(boxesIn(marks)), whole = classesOf(wholeOf(marks));
  if (boxed.includes(label) && label !== good) return withLabels(marks, [label], good);
  if (boxed.length > 1 || (label === good && boxed.some((each) => each !== good))) return null;
  const isImagesClass = !whole.length || whole.includes(boxed[0]);
  return withLabels(isImagesClass ? renamed(marks, boxed[0], label) : marks, [label], good);
}

const area = ([xmin, ymin, xmax, ymax]) => Math.max(0, xmax - xmin) * Math.max(0, ymax - ymin);
const shared = (a, b) => area([Math.max(a[0], b[0]), Math.max(a[1], b[1]), Math.min(a[2], b[2]), Math.min(a[3], b[3])]);

// Two boxes that share this much (intersection over union) are one place. One with this share of it in another is within that.
const SAME_PLACE = 0.3, WITHIN = 0.8;

export const isSamePlace = (a, b) => shared(a, b) > SAME_PLACE * (area(a) + area(b) - shared(a, b));
export const isWithin = (inner, outer) => shared(inner, outer) > WITHIN * area(inner);
export const isDismissed = (name, box) => state.setup.dismissed.some(([image, other]) => image === name && isSamePlace(box, other));
