// The threshold over the held-out scores. Each of its positions is one that the model file can store.

import { redraw, state } from "./state.js";
import { command } from "./sync.js";
import { $, button, div, figure, paint, percent, span, svg } from "./widgets.js";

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

function inWords({ false_rejects: rejects, missed_defects: missed, review_below: level }) {
  if (level !== undefined) return level ? `Labels under ${percent(level)} confidence, and unknown images, go to review.` : "No label goes to review.";
  const share = `${Number((100 * (rejects ?? missed)).toFixed(1))}%`;
  return rejects === undefined ? `Set for ${share} missed defects.` : `Set for ${share} false rejects.`;
}

// Gives the function from a score to its x. A few very high defect scores must not squeeze the rest together.
function axis({ kind, scores, positions }, width) {
  const bent = kind === "verdict" ? Math.asinh : (score) => score, all = [...scores, ...positions.map(({ at }) => at)].map(bent);
  const low = all.reduce((a, b) => Math.min(a, b)), high = all.reduce((a, b) => Math.max(a, b));
  return (score) => MARGIN + (width - 2 * MARGIN) * (bent(score) - low) / (high - low || 1);
}

function chart(width) {
  const { scale } = state.results, { at, verdicts } = scale.positions[state.position], words = WORDS[scale.kind];
  const x = axis(scale, width), line = x(at), height = TOP + 2 * LANE, dots = { right: "", wrong: "" };
  scale.scores.forEach((score, row) => {
    const scatter = (row * 0.618034) % 1, y = TOP + LANE * !scale.is_fine[row] + 22 + scatter * (LANE - 30);
    dots[scale.is_fine[row] === (verdicts[row] !== "0") ? "wrong" : "right"] += `M${x(score).toFixed(1)} ${y.toFixed(1)}h0`;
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

export function decidePanel() {
  const { scale, warning, detects } = state.results;
  const why = detects ? "Any finding fails a part. The detector has chosen its minimum confidence on held-out images."
    : "Too few images could be held out to set one. Label more, and train again.";
  if (!scale) return div("blank", make("h2", {}, "No threshold to move"), make("p", { className: "quiet" }, why));
  const words = WORDS[scale.kind], oninput = ({ target }) => slideNear(target.valueAsNumber);
  const slider = make("input", { id: "threshold", type: "range", step: "any", ariaLabel: "Threshold", oninput, onpointerup: commit, onchange: commit, onkeydown: step });
  const reset = button("Reset", () => { slide(scale.first); commit(); }, { id: "reset", className: "button small" });
  return div("sheet",
    div("sheet-head", make("h2", {}, words.title), span("quiet", `Each dot is a held-out image, placed by its ${words.axis}. Red ones are errors.`), reset),
    div("decision",
      div("scale", make("div", { id: "chart", onpointerdown: drag, onpointermove: drag, onpointerup: commit, onpointercancel: commit }), slider, div("ends quiet", ...words.ends.map((end) => span("", end)))),
      make("div", { id: "errors" })),
    warning && make("p", { className: "warning" }, warning));
}

// Follows the slider without building it anew, which would end the drag.
export function paintThreshold() {
  if (!$("#chart")) return;
  const { scale, caveat } = state.results, { at, figures, policy } = scale.positions[state.position], width = $("#chart").clientWidth;
  Object.assign($("#threshold"), { min: MARGIN, max: width - MARGIN, value: axis(scale, width)(at), ariaValueText: inWords(policy) });
  $("#reset").disabled = state.position === scale.first;
  paint($("#chart"), [state.position, width], () => chart(width));
  const isLast = scale.kind === "verdict" && state.position === scale.positions.length - 1;
  const text = caveat ?? inWords(policy) + (isLast ? " It goes no higher than the worst good part, or fainter defects would pass." : "");
  paint($("#errors"), [state.position, text], () => [div("figures", ...figures.map(figure)), make("p", { className: "quiet" }, text)]);
}
