const { samples, images, galleries, duplicates, cells } = JSON.parse(document.getElementById("data").textContent);
const NAMES_LISTED = 200;

function sampleCard(row) {
  const { name, label, found, confidence, unknown, verdict, score, findings } = samples[row];
  const { photo, maps, detail } = images[row];
  const views = [
    { name: "Image", sources: [photo] },
    ...maps.map(([name, map]) => ({ name, sources: [photo, map] })),
    ...(detail ? [{ name: "Strongest point, at full resolution", sources: [detail] }] : []),
  ];
  const taken = found === undefined || found === label ? "" : `, taken for ${found || "(none)"}`;
  const sureness = unknown ? " (unknown)" : confidence ? ` (${confidence})` : "";
  // A detector's findings stand beside the annotations, and the bare image comes after them.
  if (findings) views.splice(2, 0, views.shift());
  return card(views, [
    ...(verdict ? [[badge(verdict), ` defect score ${score}`]] : []),
    [`${label || "(none)"}${taken}${sureness}`],
    ...(findings ? [[findings]] : []),
    [make("span", { className: "quiet" }, name)],
  ]);
}

// Shows the rows that have images, and names the others.
function fill(container, rows) {
  const rest = rows.filter((row) => !images[row]).map((row) => samples[row].name);
  const more = rest.length > NAMES_LISTED ? ` and ${rest.length - NAMES_LISTED} more` : "";
  container.replaceChildren(
    make("div", { className: "gallery" }, ...rows.filter((row) => images[row]).map(sampleCard)),
    make("p", { className: "quiet rest", hidden: !rest.length }, `Not shown: ${rest.slice(0, NAMES_LISTED).join(", ")}${more}`),
  );
  container.scrollTop = 0;
}

for (const [name, rows] of Object.entries(galleries)) {
  if (rows.length) fill(document.getElementById(name), rows);
}

for (const [name, rowsOf] of Object.entries(cells)) {
  const matrix = document.getElementById(name);
  const panel = matrix.querySelector(".panel");
  const buttons = [...matrix.querySelectorAll("[data-cell]")];

  function choose(button) {
    const rows = rowsOf[button.dataset.cell];
    buttons.forEach((each) => { each.ariaPressed = String(each === button); });
    panel.querySelector("h2").textContent = inOrder(`${button.title}: ${rows.length}`);
    fill(panel.querySelector(".scroll"), rows);
  }

  for (const button of buttons) {
    button.onclick = () => { choose(button); panel.scrollIntoView({ block: "nearest" }); };
  }
  // Confusions start at the commonest. Wrong verdicts have galleries of their own, so those start at caught defects.
  const first = name === "confusions" ? ".mistake" : "[data-cell$=',1']:not(.mistake)";
  const weight = (button) => (button.matches(first) ? +button.textContent : 0);
  if (buttons.length) choose(buttons.reduce((best, next) => (weight(next) > weight(best) ? next : best)));
}

for (const button of document.querySelectorAll("[data-opens]")) {
  button.onclick = () => document.querySelector(`#confusions [data-cell="${button.dataset.opens}"]`).click();
}

document.getElementById("duplicates").append(...duplicates.map((pair) => card(
  pair.map((row) => ({ name: samples[row].name, sources: [images[row].photo] })),
  pair.map((row) => [`${samples[row].name} (${samples[row].label})`]),
)));
