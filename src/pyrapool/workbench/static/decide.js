// The threshold over the held-out scores. Each of its positions is one that the model file can store.

import { ruleOnAside, stillAside } from "./aside.js";
import { goTo } from "./navigation.js";
import { rulesSheet } from "./rules.js";
import { redraw, state } from "./state.js";
import { command } from "./sync.js";
import { $, button, counted, div, figure, paint, percent, segments, span, svg } from "./widgets.js";

const WORDS = {
  verdict: { title: "Pass or fail", lanes: ["Good parts", "Defective parts"], sides: ["pass", "fail"], ends: ["Fewer missed defects", "Fewer false rejects"], axis: "defect score" },
  confidence: { title: "Which labels should a person check?", lanes: ["Right labels", "Wrong labels"], sides: ["review", "automatic"], ends: ["Fewer reviews", "Fewer wrong labels"], axis: "confidence" },
};
// In pixels. MARGIN is half of the slider's thumb, which then lies under the threshold.
const LANE = 58, TOP = 24, MARGIN = 8;

// Until the server has the position, its older answers must not pull the slider back.
const slide = (position) => redraw({ position, isSliding: true });

async function commit() {
  const { position } = state;
  await command("threshold", { position, policy: state.results.scale.positions[position].policy });
  if (position === state.position) redraw({ isSliding: false, position: state.results.position });
}

// What the slider's end leaves undone, and what would take it further.
function limits() {
  const { scale: { kind, positions, lacking } } = state.results, aside = stillAside().length;
  if (kind !== "verdict") return [];
  const isLast = state.position === positions.length - 1;
  const more = lacking.slice(0, 3).map(([rate, count]) => `${count.toLocaleString("en")} for ${percent(rate)}`).join(", ");
  const sentences = [isLast && "It goes no further, or faint defects would pass.", more && `Fewer false rejects take more good parts: another ${more}.`];
  return [
    make("p", { className: "quiet" }, sentences.filter(Boolean).join(" ")),
    aside > 0 && button(`Rule on ${counted(aside, "part")} set aside…`, ruleOnAside, { className: "button small" }),
  ];
}

// Gives the function from a score to its x. A few very high defect scores must not squeeze the rest together.
function axis({ kind, scores, positions }, width) {
  const bent = kind === "verdict" ? Math.asinh : (score) => score, all = [...scores, ...positions.map(({ at }) => at)].map(bent);
  const low = all.reduce((a, b) => Math.min(a, b)), high = all.reduce((a, b) => Math.max(a, b));
  return (score) => MARGIN + (width - 2 * MARGIN) * (bent(score) - low) / (high - low || 1);
}

function chart(width) {
  const { scale } = state.results, { at, verdicts } = scale.positions[state.position], words = WORDS[scale.kind];
  const x = axis(scale, width), line = x(at), height = TOP + 2 * LANE, dots = { right: "", wrong: "", aside: "" };
  const aside = new Set(state.results.set_aside);
  scale.scores.forEach((score, row) => {
    const scatter = (row * 0.618034) % 1, y = TOP + LANE * !scale.is_fine[row] + 22 + scatter * (LANE - 30);
    const dot = `M${x(score).toFixed(1)} ${y.toFixed(1)}h0`;
    dots[scale.is_fine[row] === (verdicts[row] !== "0") ? "wrong" : "right"] += dot;
    if (aside.has(scale.rows[row])) dots.aside += dot;
  });
  return svg("svg", { width, height, role: "img", "aria-label": `Held-out images by ${words.axis}` },
    svg("rect", { class: words.sides[0], y: TOP, width: line, height: 2 * LANE }),
    svg("rect", { class: words.sides[1], x: line, y: TOP, width: width - line, height: 2 * LANE }),
    svg("path", { class: "lanes", d: `M0 ${TOP + LANE}H${width}` }),
    ...Object.entries(dots).map(([kind, d]) => svg("path", { class: `dots ${kind}`, d, "stroke-width": scale.scores.length > 600 ? 4 : 8 })),
    svg("path", { class: "threshold", d: `M${line} 4V${height}` }),
    ...words.lanes.map((lane, index) => svg("text", { x: 8, y: TOP + index * LANE + 15 }, lane)),
    svg("text", { x: line - 8, y: 16, "text-anchor": "end", class: "side" }, `← ${words.sides[0]}`),
    svg("text", { x: line + 8, y: 16, class: "side" }, `${words.sides[1]} →`));
}

function slideNear(place) {
  const { scale } = state.results, x = axis(scale, $("#chart").clientWidth);
  const distances = scale.positions.map(({ at }) => Math.abs(x(at) - place));
  slide(distances.indexOf(Math.min(...distances)));
}

function drag({ type, pointerId, clientX, currentTarget: target }) {
  if (type === "pointerdown") target.setPointerCapture(pointerId);
  if (target.hasPointerCapture(pointerId)) slideNear(clientX - target.getBoundingClientRect().left);
}

function step(event) {
  const by = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, Home: -Infinity, End: Infinity }[event.key];
  if (!by) return;
  event.preventDefault();
  slide(Math.max(0, Math.min(state.position + by, state.results.scale.positions.length - 1)));
  commit();
}

function thresholdSheet() {
  const { scale, detects, tested, set_aside: aside } = state.results;
  const why = detects ? "Any finding fails a part. The detector has chosen its minimum confidence on held-out images."
    : "Too few images could be held out to set one. Label more, and train again.";
  if (!scale) return div("blank", make("h2", {}, "No threshold to move"), make("p", { className: "quiet" }, why));
  const words = WORDS[scale.kind], oninput = ({ target }) => slideNear(target.valueAsNumber);
  const slider = make("input", { id: "threshold", type: "range", step: "any", ariaLabel: "Threshold", oninput, onpointerup: commit, onchange: commit, onkeydown: step });
  const reset = button("Reset", () => { slide(scale.first); commit(); }, { id: "reset", className: "button small" });
  return div("sheet",
    div("sheet-head", make("h2", {}, words.title), span("quiet", `Each dot is a ${tested ? "test" : "held-out"} image, placed by its ${words.axis}. Red ones are errors${aside.length && !tested ? ", and rings were set aside" : ""}.`), reset),
    div("decision",
      div("scale", make("div", { id: "chart", onpointerdown: drag, onpointermove: drag, onpointerup: commit, onpointercancel: commit }), slider, div("ends quiet", ...words.ends.map((end) => span("", end))), make("div", { id: "limits" })),
      make("div", { id: "errors" })),
    make("p", { id: "caveats", className: "warning" }));
}

export function decidePanel() {
  const tabs = state.results.gives_verdicts && segments([["decide", "Threshold"], ["rules", "Rules"]], state.tabs.decide, (tab) => goTo("decide", tab));
  return [tabs, tabs && state.tabs.decide === "rules" ? rulesSheet() : thresholdSheet()];
}

// Follows the slider without building it anew, which would end the drag.
export function paintThreshold() {
  if (!$("#chart")) return;
  const { scale, warning, unapplied, chosen_on_test: chosenOnTest } = state.results, { at, figures, words } = scale.positions[state.position], width = $("#chart").clientWidth;
  Object.assign($("#threshold"), { min: MARGIN, max: width - MARGIN, value: axis(scale, width)(at), ariaValueText: words });
  $("#reset").disabled = state.position === scale.first;
  paint($("#chart"), [state.revision, state.position, width], () => chart(width));
  paint($("#errors"), [state.revision, state.position], () => [div("figures", ...figures.map(figure)), make("p", {}, words)]);
  paint($("#limits"), [state.revision, state.position], limits);
  $("#caveats").textContent = [warning, chosenOnTest, ...unapplied].filter(Boolean).join(" ");
}
