const POLL_MILLISECONDS = 250, SILENT_MILLISECONDS = 2000;
const element = (id) => document.getElementById(id);
const action = (text, onclick) => make("button", { className: "action", onclick }, text);
const clock = (line) => new Date(line.time).toLocaleTimeString();
const painted = {};
let state;

// Fills an element only when what it shows has changed, so that nothing moves under a finger.
function paint(id, shown, children) {
  if (painted[id] !== (painted[id] = JSON.stringify([shown]))) element(id).replaceChildren(...children());
}

async function post(route, body = {}) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${sessionStorage.token ?? ""}` };
  const response = await fetch(route, { method: "POST", headers, body: JSON.stringify(body) });
  if (response.status === 401 && (sessionStorage.token = prompt("The station's token:") ?? "")) return post(route, body);
  if (!response.ok) alert(response.status === 401 ? "This needs the token." : (await response.json()).detail);
}

// Asks for a part's true label. The part stays the same while the line goes on.
function ask(line) {
  const dialog = element("asking"), { classes, good } = state.recipes[line.recipe];
  const choose = (label) => { dialog.close(); post(`wrong/${line.id}`, { label }); };
  const known = classes.filter((name) => line.verdict !== "pass" || name !== good);
  const other = make("input", { placeholder: "Another defect", ariaLabel: "Another defect", maxLength: 100, size: 14 });
  dialog.replaceChildren(
    make("b", {}, `What is part ${line.part} really?`),
    layers(views(line)[0].sources),
    make("div", { id: "choices" }, ...known.map((name) => action(name, () => choose(name)))),
    other, " ", action("Save", () => other.value.trim() && choose(other.value.trim())), " ", action("Cancel", () => dialog.close()),
  );
  dialog.showModal();
  post(`hold/${line.id}`);
}

function correction(line) {
  if (!line.image_id || !state.recipes[line.recipe]) return [];
  return [action(line.disputed ? `Marked as ${line.disputed}` : "Wrong verdict", () => ask(line))];
}

const views = (line) => [{ name: `Part ${line.part}`, sources: [`picture/${line.id}`] }];
const figure = (value, name) => make("div", {}, make("b", {}, value), make("span", { className: "quiet" }, name));

function show() {
  const { last, shift, links, drift, rejects, recipes } = state;
  element("verdict").className = `badge ${last?.verdict ?? ""}`;
  element("verdict").textContent = last?.verdict ?? "waiting";
  element("part").textContent = last ? `Part ${last.part}${last.reason && `: ${last.reason}`}` : "No part yet";
  element("cause").textContent = last ? `Recipe ${last.recipe}, at ${clock(last)}. ${last.error ?? ""}` : "";
  element("shift").textContent = `This shift, since ${shift.since}`;
  paint("picture", last?.id, () => [layers(last?.image_id ? views(last)[0].sources : [])]);
  paint("actions", [last?.id, last?.disputed, recipes], () => [
    ...(state.manual ? Object.keys(recipes) : []).map((number) => action(`Trigger recipe ${number}`, () => post(`trigger/${number}`))),
    ...(last ? correction(last) : []),
  ]);
  paint("figures", shift, () => [
    figure(shift.parts.toLocaleString(), "parts"),
    ...(shift.parts ? [
      figure(`${(Math.floor(1000 * shift.passed / shift.parts) / 10).toFixed(1)}%`, "yield"),
      figure(`${shift.median} ms`, `cycle time (longest ${shift.longest})`),
    ] : []),
  ]);
  paint("reasons", shift.reasons, () => shift.reasons.map(([word, count]) => make("span", {}, `${word} `, make("b", {}, count))));
  paint("links", links, () => Object.entries(links).map(([name, trouble]) =>
    make("span", { className: `badge ${trouble ? "fail" : "pass"}` }, `${trouble ? "✕" : "✓"} ${name}`)));
  paint("rejects", rejects, () => rejects.length ? rejects.map((line) => card(line.image && line.image_id ? views(line) : [], [
    [badge(line.verdict), ` ${line.reason}`], [`Part ${line.part}, ${clock(line)}`], correction(line),
  ])) : [make("p", { className: "quiet" }, "None.")]);
  const drifts = Object.entries(drift).map(([recipe, words]) => `Recipe ${recipe}'s images have drifted: ${words.join(", ")}.`);
  return [...Object.values(links).filter(Boolean), ...drifts];
}

async function poll() {
  let alarms = ["The station does not answer."];
  try {
    state = await (await fetch("state", { signal: AbortSignal.timeout(SILENT_MILLISECONDS) })).json();
    alarms = show();
    document.body.classList.remove("stopped");
  } catch {
    // An old verdict must not stay on the screen as if it were this part's.
    document.body.classList.add("stopped");
    Object.assign(element("verdict"), { className: "badge", textContent: "stopped" });
  }
  paint("alarms", alarms, () => alarms.map((text) => make("p", { className: "alarm" }, text)));
  setTimeout(poll, POLL_MILLISECONDS);
}

poll();
