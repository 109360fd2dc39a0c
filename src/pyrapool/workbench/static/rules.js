// A detector's acceptance rules, as a form. They hold as soon as they are typed.

import { post } from "./api.js";
import { goTo } from "./navigation.js";
import { state } from "./state.js";
import { inTurn, refresh } from "./sync.js";
import { $, button, chip, div, sizeRange, span } from "./widgets.js";

const COLUMNS = { ignore_below: ["Not counted under", "count all"], max_count: ["Most allowed", "0"], max_size: ["Largest allowed", "as in training"] };

async function store(form) {
  const problem = await inTurn(() => post("rules", form.filter((rule) => rule.ignore_below || rule.max_size || Number(rule.max_count) !== 0))).then(() => "", ({ message }) => message);
  if ($("#rules-problem")) $("#rules-problem").textContent = problem && `Not stored, so the earlier rules hold. ${problem}`;
  await refresh();
}

export function rulesSheet() {
  if (!state.results.rules) {
    return div("sheet", make("h2", {}, "Rules take a detector"),
      make("p", { className: "quiet" }, "A rule allows small or few defects, so the model must count and measure them. Mark the defects in the images, and train again."));
  }
  const { unit } = state.results.rules, form = structuredClone(state.results.rules.form);
  const cell = (rule, [column, [title, placeholder]]) => make("label", {}, span("quiet", title), make("input", {
    name: column, value: rule[column], placeholder, autocomplete: "off",
    onchange: ({ target }) => {
      const typed = target.value.trim(), lacksUnit = column !== "max_count" && /^[\d.,]+$/.test(typed);
      rule[column] = target.value = lacksUnit ? `${typed} ${unit}` : typed;
      store(form);
    },
  }));
  const row = (rule) => div("rule", div("rule-class", chip(rule.label), span("quiet sizes")), ...Object.entries(COLUMNS).map((column) => cell(rule, column)));
  return div("sheet",
    div("sheet-head", make("h2", {}, "What a part may have"), span("quiet", `Give a length such as 2 ${unit}, or an area such as 4 ${unit}². A count may be “any”.`),
      unit === "px" && button("Set a scale, for mm", () => goTo("part"), { className: "button small" })),
    ...form.map(row),
    make("p", { id: "rules-problem", className: "warning", role: "alert" }),
    make("p", { id: "rules-errors" }));
}

// Follows the results without building the form anew, which would lose what is being typed.
export function paintRules() {
  if (!$("#rules-errors")) return;
  const { rules: { form, lengths, unit }, headlines, unapplied, chosen_on_test: chosenOnTest, inspects } = state.results, found = Object.values(lengths).flat();
  document.querySelectorAll(".rule .sizes").forEach((element, row) => {
    const own = found.filter(([label]) => label === form[row].label).map(([, length]) => length);
    element.textContent = own.length ? `${own.length.toLocaleString("en")} found, ${sizeRange(own, unit)}` : "none found";
  });
  const errors = inspects ? headlines.slice(0, 2).map(([name, value]) => `${name}: ${value}.`) : [];
  const counting = errors.length ? "A part counts as good if the rules allow all that is marked on it." : "";
  $("#rules-errors").textContent = [...unapplied, ...errors, counting, chosenOnTest].filter(Boolean).join(" ");
}
