// The list of classes: a click labels the selected images or, if there are none, shows the class.

import { chosenNames, isSeen, labelChosen, moveCursor } from "./choosing.js";
import { askForClass, chooseGood, configure, deleteClass, label, renameClass } from "./labelling.js";
import { goTo } from "./navigation.js";
import { shown } from "./sections.js";
import { state, tally } from "./state.js";
import { $, ask, button, checkbox, colourOf, counted, div, icon, iconButton, key, keyOf, paint, percent, span, toast } from "./widgets.js";

const GOOD_HINT = "Call the class of good parts “good”, and the model will give pass or fail.";

export function classButton(name, onclick, properties = {}) {
  const swatch = make("span", { className: "swatch", style: `--colour: ${colourOf(name)}` }, keyOf(name));
  return button([swatch, span("name", name)], onclick, { className: "class", title: name, ...properties });
}

// Asks for a class by name, new or not, and gives it to `names`.
export async function nameClass(names = state.selected.size ? chosenNames() : []) {
  if (names.length && !isSeen()) return;
  const title = names.length ? `Label ${counted(names.length, "image")} as…` : "New class";
  const name = await askForClass(title, names.length ? "Label" : "Add", { hint: state.good ? "" : GOOD_HINT });
  if (name) names.length ? labelChosen(name) : label([], name);
}

const item = (text, action) => button(text, ({ target }) => { target.closest("dialog").close(); action(); });

async function rename(name) {
  const other = await askForClass(`Rename ${name}`, "Rename", { value: name, except: name, hint: "The name of another class merges the two." });
  if (other) renameClass(name, other);
}

function merge(name) {
  const others = state.setup.classes.filter((other) => other !== name);
  ask(`Merge ${name} into…`, [div("menu", ...others.map((other) => item(other, () => renameClass(name, other))))]);
}

function openMenu(name) {
  ask(name, [div("menu",
    item("Rename…", () => rename(name)),
    state.setup.classes.length > 1 && item("Merge into another class…", () => merge(name)),
    name !== state.good && item("These are the good parts", () => chooseGood(name)),
    name === state.setup.good && item("These are not the good parts", () => configure(`${name} is a plain class`, { good: null })),
    item(`Delete it, and unlabel ${counted(tally().counts.get(name), "image")}`, () => deleteClass(name)),
  )]);
}

function showClass(name) {
  goTo("label", "classes");
  const section = shown().sections.find(({ title }) => title === name);
  section ? moveCursor(section.first) : toast(`No image is labelled ${name} yet. Select some, and click the class.`);
}

function row(name, count) {
  const recall = state.step === "review" ? state.results?.recall[name] : null;
  const choose = classButton(name, () => (state.selected.size ? labelChosen(name) : showClass(name)));
  if (name === state.good) choose.append(make("span", { className: "passes", title: "The class of good parts" }, icon("check")));
  if (typeof recall === "number") choose.append(make("span", { className: "recall", title: "Recall: the share of its held-out images that the model names rightly" }, percent(recall)));
  choose.append(span("count", count.toLocaleString("en")));
  return div("class-row", choose, iconButton("more", `Rename, merge or delete ${name}`, () => openMenu(name)));
}

export function paintClasses() {
  const { counts, labelled, several } = tally(), total = state.names.length;
  paint($("#classes"), [state.revision, state.step], () => [
    make("h2", {}, "Classes"),
    div("class-list",
      ...[...counts].map(([name, count]) => row(name, count)),
      button([icon("plus"), span("name", "New class"), key("N")], () => nameClass(), { className: "class add" })),
    div("foot",
      checkbox("Several labels an image", several, (on) => configure(`An image takes ${on ? "several labels" : "one label"}`, { several: on }), several && !state.setup.several),
      make("progress", { max: total, value: labelled, ariaLabel: "Labelled" }),
      span("quiet", `${labelled.toLocaleString("en")} of ${counted(total, "image")} labelled`)),
  ]);
}
