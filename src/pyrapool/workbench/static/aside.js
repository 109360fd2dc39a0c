// Ruling on the good parts that training has set aside, because each has something that no other has.

import { address } from "./api.js";
import { askForClass, label, unlabel } from "./labelling.js";
import { goTo } from "./navigation.js";
import { mapAddress } from "./sections.js";
import { labelsOf, state } from "./state.js";
import { ask, button, div, span, toast } from "./widgets.js";

const RULINGS = {
  defective: ["It is defective…", "It then counts as a defect."],
  good: ["It is good", "Parts like it fail until a second one is labelled good, so it stays a false reject."],
  stray: ["The line never gives such an image", "It is left out, as a wrong part or a bad photograph."],
};

export const stillAside = () => state.results.set_aside.filter((name) => labelsOf(name).includes(state.results.good));

async function askRuling(name, title) {
  let ruling = null;
  const choose = (value) => ({ target }) => { ruling = value; target.closest("dialog").close(); };
  const choices = Object.entries(RULINGS).map(([value, [text, effect]]) => button([make("b", {}, text), span("quiet", effect)], choose(value)));
  const photo = address("region", { name, box: [0, 0, 2 ** 30, 2 ** 30], side: 800 });
  await ask(title, [div("pair", layers([photo]), layers([photo, mapAddress(name, "")])), span("quiet", name), div("menu rulings", ...choices)]);
  return ruling;
}

export async function ruleOnAside() {
  const names = stillAside();
  let needsAnother = false;
  for (const [place, name] of names.entries()) {
    const ruling = await askRuling(name, `No other good part has this (${place + 1} of ${names.length})`);
    const defect = ruling === "defective" && await askForClass("Which defect?", "Label");
    if (!ruling) break;
    if (defect) label([name], defect);
    if (ruling === "stray") unlabel([name]);
    needsAnother ||= ruling === "good";
  }
  if (needsAnother) toast("Label a second good part like it, and train again.", button("Look for one", () => goTo("review", "proposals")));
}
