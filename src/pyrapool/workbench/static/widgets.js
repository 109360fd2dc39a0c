// Small parts of the page, built with `make` of components.js: text is never read as markup.

import { state } from "./state.js";

const COLOURS = ["#1769aa", "#c4560c", "#7b4bb7", "#b3266b", "#0b7a85", "#8a6d00", "#b3261e", "#4a58c9", "#7a5240", "#566372"];
const ICONS = {
  undo: "M9 14 4 9l5-5M4 9h10a6 6 0 0 1 0 12h-3", redo: "m15 14 5-5-5-5M20 9H10a6 6 0 0 0 0 12h3",
  close: "M6 6l12 12M18 6 6 18", check: "m5 13 4 4L19 7", plus: "M12 5v14M5 12h14", minus: "M5 12h14",
  previous: "m15 5-7 7 7 7", next: "m9 5 7 7-7 7", more: "M5 12h.5M12 12h.5M19 12h.5",
  enlarge: "M14 4h6v6M10 20H4v-6M20 4l-6 6M4 20l6-6", box: "M5 6h14v12H5z",
  polygon: "m5 9 8-5 7 6-3 10-11-2z", brush: "M20 4 10 14M10 14c-4-1-3 5-6 6 5 1 9-1 6-6z", eraser: "m9 20-5-5L15 4l6 6-10 10zM9 10l6 6M11 20h9",
  keys: "M3 6h18v12H3zM7 10h.1M12 10h.1M17 10h.1M8 14h8",
};

export const $ = (selector) => document.querySelector(selector);
export const counted = (count, noun, plural = `${noun}s`) => `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;
// A share short of the whole is never rounded up to it: 100% would say that nothing was missed.
export const percent = (share) => `${Math.min(Math.round(100 * share), share < 1 ? 99 : Infinity)}%`;
export function sizeRange(lengths, unit) {
  const rounded = (length) => (length < 10 ? Number(length.toPrecision(2)) : Math.round(length));
  const ends = [Math.min, Math.max].map((pick) => rounded(lengths.reduce((a, b) => pick(a, b))));
  return `${[...new Set(ends)].join(" to ")} ${unit}`;
}
export const key = (text) => make("kbd", {}, text);
export const div = (className, ...children) => make("div", { className }, ...children.filter(Boolean));
export const span = (className, ...children) => make("span", { className }, ...children.filter(Boolean));

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export const icon = (name) => svg("svg", { viewBox: "0 0 24 24", class: "icon", "aria-hidden": true }, svg("path", { d: ICONS[name] }));

export const button = (content, onclick, properties = {}) =>
  make("button", { type: "button", className: "button", onclick, ...properties }, ...[content].flat().filter(Boolean));

export const primary = (content, onclick, properties = {}) => button(content, onclick, { className: "button primary", ...properties });

export const iconButton = (name, title, onclick, properties = {}) =>
  button(icon(name), onclick, { className: "button plain", title, ariaLabel: title, ...properties });

// Buttons of which one is pressed. `options` are [value, content] pairs.
export const segments = (options, chosen, choose) =>
  div("segments", ...options.map(([value, content]) => button(content, () => choose(value), { ariaPressed: String(value === chosen) })));

export const checkbox = (text, checked, change, disabled = false) =>
  make("label", { className: "option" }, make("input", { type: "checkbox", checked, disabled, onchange: ({ target }) => change(target.checked) }), text);

export function colourOf(label) {
  const index = state.setup.classes.indexOf(label);
  return label === state.good ? "#1a7240" : COLOURS.at(index % COLOURS.length);
}

// The key that gives a class: 1 to 9, and then 0.
export const keyOf = (label) => "1234567890"[state.setup.classes.indexOf(label)] ?? "";

// A class in its colour. A long name may be cut short, so it comes with its key.
export const chip = (label, text = label || "no class", kind = "") =>
  make("span", { className: `chip ${kind}`, title: text, style: `--colour: ${colourOf(label)}` }, make("i", {}, text.length > 12 ? keyOf(label) : ""), text);

export const figure = ([name, value, detail]) => div("figure", span("quiet", name), make("b", {}, value), span("quiet", detail));

// Fills `element` with what `build` gives, unless `facts` are as last time: a click or a focus then survives.
const painted = new WeakMap();
export function paint(element, facts, build) {
  const text = JSON.stringify(facts);
  if (painted.get(element) === text) return;
  painted.set(element, text);
  const controls = () => [...element.querySelectorAll("button, input, select")];
  const focused = element.querySelector(":focus-visible") ? controls().indexOf(document.activeElement) : -1;
  element.replaceChildren(...[build()].flat().filter(Boolean));
  controls()[focused]?.focus();
}

let toastTimer;
export function toast(text, action) {
  const element = $("#toast");
  element.hidePopover();
  // Outside an open dialog, nothing can be clicked.
  ($("#viewer[open]") ?? document.body).append(element);
  element.replaceChildren(span("", text), action ?? "");
  element.showPopover();
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.hidePopover(), 3000 + 40 * text.length);
}

// Opens a modal form. Gives true once it is submitted with the button `confirm`, and false if it is closed.
export function ask(title, body, confirm) {
  const cancel = button(confirm ? "Cancel" : "Close", () => dialog.close());
  const actions = div("actions", cancel, confirm && primary(confirm, null, { type: "submit", value: "yes" }));
  const dialog = make("dialog", { className: "ask" }, make("form", { method: "dialog" }, make("h2", {}, title), ...body, actions));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => { dialog.remove(); resolve(dialog.returnValue === "yes"); };
  });
}
