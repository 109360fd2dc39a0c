// Which images each screen shows, under which headings.
//
// A section is { title, hint, names }, and perhaps `accepts`, which offers to accept all its proposals.

import { address } from "./api.js";
import { labelsOf, marksOf, memo, nowCalled, state } from "./state.js";

const MISTAKES = {
  escapes: ["Missed defects", "These would pass. Label more like them."],
  rejects: ["False rejects", "Good parts that would not pass. Check them, and label more like them."],
  missed: ["A marked defect was not found", "Or its place or class was wrong. Mark more like it."],
  spurious: ["A finding matches no mark", "If it is real, mark it."],
  suspects: ["Labels to check", "The model finds this label unlikely, and is seldom wrong on others that have it."],
  confusions: ["Wrong class", "Label more of these classes, or merge those that are one."],
};
const RULED = {
  excused: ["Flipped: these pass by the rules", "Without them, they would not."],
  resized: ["Flipped: these go to review", "Sizes hold only for images as large as those of training."],
  over: ["Too large or too many for the rules", "These would flip next."],
  found: ["Other parts with findings", "They do not pass."],
};
const UPDATED = {
  broken: ["Broken", "The old model was right on these, and the new one is not."],
  pass: ["Unlabelled, and now pass", "The old model stops them. Label any that is defective."],
  stop: ["Unlabelled, and now stopped", "The old model passes them."],
  wrong: ["Still wrong", "A good part that is unlike all others passes only once a second one confirms it."],
  mended: ["Mended", "The old model was wrong on these."],
};
const UNNAMED = {
  unknown: ["Unlike what you have labelled", "Perhaps another product, or a bad photograph."],
  stopped: ["Stopped, but of no known class", "Perhaps a new kind of defect, or of good part."],
  found: ["Several kinds found", "Open each to check its findings."],
  clean: ["Nothing found", "These would pass."],
};
// The model counts as sure of a label from this confidence on.
const NEAREST = 12, SURE = 0.9;

const headed = (groups, words) => Object.entries(groups).map(([kind, names]) => ({ title: words[kind][0], hint: words[kind][1], names }));

function lookalikes() {
  const grouped = new Set(state.groups.flat()), isGrouping = state.status.grouping?.state === "running" || state.newGroups;
  const rest = state.names.filter((name) => !grouped.has(name));
  const title = !grouped.size ? "All images" : isGrouping ? "Not compared yet" : "Not in a group";
  const all = [...state.groups.map((names, index) => ({ title: `Group ${index + 1}`, names })), { title, names: rest }];
  return state.hideLabelled ? all.map((each) => ({ ...each, names: each.names.filter((name) => !state.marks.has(name)) })) : all;
}

function byClass() {
  const members = new Map([...state.setup.classes, ""].map((label) => [label, []]));
  for (const name of state.names) for (const label of new Set(marksOf(name).map(([each]) => each))) members.get(label)?.push(name);
  const unlabelled = { title: "No label yet", names: state.names.filter((name) => !state.marks.has(name)) };
  return [...[...members].map(([label, names]) => ({ title: label || "Showing no class", names })), unlabelled];
}

function proposals() {
  const all = Object.entries(state.results.proposals).sort(([, a], [, b]) => b.confidence - a.confidence);
  const unnamed = { unknown: [], stopped: [], found: [], clean: [] }, members = new Map(state.results.classes.map((label) => [label, []]));
  for (const [name, { labels, unknown, verdict }] of all) {
    const kind = unknown ? "unknown" : state.results.rules?.lengths[name] ? "found" : verdict === "pass" ? "clean" : "stopped";
    const title = labels && !unknown ? labels.join(" + ") || "no class" : null;
    if (title !== null && !members.has(title)) members.set(title, []);
    (members.get(title) ?? unnamed[kind]).push(name);
  }
  return [
    ...headed(unnamed, UNNAMED),
    ...[...members].map(([title, names]) => ({ title: `Proposed: ${title}`, hint: "The least sure come last.", names, accepts: true })),
  ];
}

function questions() {
  const isSure = (name) => {
    const { labels, unknown, confidence, verdict } = state.results.proposals[name];
    return Boolean(labels || verdict === "pass") && !unknown && confidence >= SURE;
  };
  return [
    { title: "Most worth a label", hint: "It is unsure of these, and they differ from each other.", names: state.results.asked.filter((name) => !isSure(name)) },
    { title: "Spot checks", hint: "It is sure of these. They differ from each other.", names: state.results.asked.filter(isSure) },
  ];
}

function outlines() {
  const { products, good } = state.results, isFound = products.some((words) => words.startsWith("a part"));
  const title = isFound ? "Each good part, as the model sees it" : "The whole of each image is inspected";
  const hint = isFound ? "Green is what it inspects, and blue are zones. Unlabel an image whose outline is wrong." : "No part is told from a background, so zones stay where they are drawn.";
  return products.length ? [{ title, hint, names: state.names.filter((name) => labelsOf(name).includes(good)) }] : [];
}

function decisions() {
  const { kind, rows, scores, is_fine: isFine, positions, first } = state.results.scale;
  const now = positions[state.position], was = positions[first], shown = new Set();
  const nearestFirst = rows.map((_, row) => row).sort((a, b) => Math.abs(scores[a] - now.at) - Math.abs(scores[b] - now.at));
  const stops = (row, position = now) => position.verdicts[row] !== "0";
  const section = (title, hint, test, most) => {
    const chosen = nearestFirst.filter((row) => !shown.has(row) && test(row)).slice(0, most);
    chosen.forEach((row) => shown.add(row));
    return { title, hint, names: chosen.map((row) => rows[row]) };
  };
  const [stop, pass, slipped, wasted] = kind === "verdict"
    ? ["now fail", "now pass", "Defects that pass", "Good parts that do not pass"]
    : ["now go to review", "now need no review", "Wrong labels let through", "Right labels sent to review"];
  const flipped = (to) => (row) => stops(row) === to && stops(row, was) !== to;
  const more = (test) => nearestFirst.some((row) => shown.has(row) && test(row)) ? "Besides those above." : "";
  const slips = (row) => !isFine[row] && !stops(row), wastes = (row) => isFine[row] && stops(row);
  const aside = new Set(state.results.set_aside);
  rows.forEach((name, row) => aside.has(name) && shown.add(row));
  return [
    section(`Flipped: these ${stop}`, "Since you moved the threshold.", flipped(true)),
    section(`Flipped: these ${pass}`, "Since you moved the threshold.", flipped(false)),
    section(slipped, more(slips), slips),
    { title: "Good parts that were set aside", hint: "No other good part is like them, so they fail at any threshold.", names: [...aside] },
    section(wasted, more(wastes) || (kind === "verdict" ? "Look closely: a defect among them holds the threshold up." : ""), wastes),
    section("Nearest the threshold", "These would flip next.", () => true, NEAREST),
  ];
}

// A station's parts: the disputed ones, and those of the period by what it said of them.
function kept() {
  const parts = Object.entries(state.results.station.parts), since = (parts[0]?.[1].time ?? 0) - 3600 * state.hours;
  const isRecent = ([, { time }]) => time >= since, namesOf = (some) => some.map(([name]) => name);
  const disputed = parts.filter((part) => part[1].disputed && (isRecent(part) || !state.marks.has(part[0])));
  const byReason = new Map();
  for (const [name, { reason }] of parts.filter((part) => !part[1].disputed && isRecent(part))) (byReason.get(reason) ?? byReason.set(reason, []).get(reason)).push(name);
  return [
    { title: "Disputed by the operator", hint: "Check each before you accept the operator's label.", names: namesOf(disputed), accepts: true },
    ...[...byReason].filter(([reason]) => reason).map(([reason, names]) => ({ title: `Rejected: ${reason}`, hint: "Label any that is good.", names })),
    { title: "A sample of those that passed", hint: "Label any that is defective.", names: byReason.get("") ?? [] },
  ];
}

const VIEWS = {
  kept,
  flips: () => headed(state.results.station.update?.flips ?? {}, UPDATED),
  alike: lookalikes,
  classes: byClass,
  asked: questions,
  proposals,
  mistakes: () => headed(state.results.mistakes, MISTAKES),
  part: outlines,
  decide: () => (state.results.scale ? decisions() : []),
  rules: () => headed(state.results.rules?.flips ?? {}, RULED),
  save: () => [],
};

export function view() {
  const own = state.tabs[state.step] ?? state.step;
  return (state.status.station && { alike: "kept", asked: "flips" }[own]) || own;
}

// The sections of the present screen, and all their `names` in order. Each section has the place of its `first`.
export const shown = memo(() => [state.revision, view(), state.hideLabelled, state.position, state.status.grouping?.state], () => {
  const present = new Set(state.names), sections = [];
  let first = 0;
  for (const section of state.step === "label" || state.results ? VIEWS[view()]() : []) {
    const names = section.names.filter((name) => present.has(name));
    if (names.length) sections.push({ ...section, names, first });
    first += names.length;
  }
  return { sections, names: sections.flatMap((section) => section.names) };
});

// The class whose evidence says the most about an image; "" for the anomaly map, and null if there is no map.
export function mapFor(name) {
  const { classes, good, inspects, held, proposals: proposed } = state.results;
  if (state.status.station && inspects) return "";
  const involved = [...((held[name] ?? proposed[name])?.labels ?? []), ...labelsOf(name)];
  const learned = involved.map((label) => classes.find((each) => nowCalled(each) === label));
  return learned.find((label) => label && label !== good) ?? (inspects ? "" : null);
}

export const hasMaps = () => ["mistakes", "kept", "flips"].includes(view());
export const showsMaps = () => state.showMaps && hasMaps();
export const mapAddress = (name, label) => address("map", { name, label, model: [state.results.trained, state.results.position].join() });
