// The page holds every heat map in memory.
const MAX_FILES = 200;
// Parts that do not pass come first.
const ORDER = { fail: 0, review: 1, pass: 2 };
// Why an image cannot be judged. Its score and its map then mean nothing.
const OBSTACLES = {
  "no-part": "No part is in view.",
  "out-of-view": "The part is not wholly in view.",
  "frame-size": "The image is not the size of those in training.",
};
const part = (id) => document.getElementById(id);
let latest = [];

// Yields [name, a promise of the file] for a dropped file, or for those under a folder, hidden ones aside.
async function* filesUnder(entry) {
  if (entry.isFile) return yield [entry.fullPath.slice(1), new Promise((resolve) => entry.file(resolve, () => resolve(null)))];
  const reader = entry.createReader();
  for (let batch; (batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length; ) {
    for (const child of batch) if (!child.name.startsWith(".")) yield* filesUnder(child);
  }
}

async function dropped(entries) {
  const files = [];
  try {
    for (const entry of entries) {
      for await (const file of filesUnder(entry)) {
        if (files.push(file) > MAX_FILES) return classify(files);
      }
    }
  } catch {
    classify([]);
    part("note").textContent = "The browser cannot read that folder. Drop its images instead.";
    return;
  }
  classify(files.sort(([a], [b]) => a.localeCompare(b, undefined, { numeric: true })));
}

// Returns the service's answer. It throws where every other file would fail in the same way.
async function ask(name, file) {
  // Read first, since `fetch` fails in the same way for an unreadable file as for a dead service.
  const content = await file?.arrayBuffer().catch(() => null);
  if (!content) return { error: "The browser cannot read this file." };
  const body = new FormData(), token = part("token").value.trim();
  body.append("file", new Blob([content]), name);
  const { route } = part("drop").dataset;
  if (route === "detect") body.append("draw", "true");
  // A header holds only ASCII, as every right token does.
  const headers = { Authorization: "Bearer " + token.replace(/[^ -~]/g, "?") };
  const response = await fetch(route, { method: "POST", body, headers }).catch(() => {
    throw new Error("The service does not answer.");
  });
  if (response.status === 401) {
    part("sign-in").hidden = false;
    throw new Error(token ? "That token is wrong. Enter this service's token." : "Enter this service's token.");
  }
  return response.json().catch(() => ({ error: `The service answered with status ${response.status}.` }));
}

// Returns a line for each class of findings, such as "2 × crack, the longest 3.1 mm (1 excused)".
function describeFindings(findings) {
  const classes = new Map();
  for (const each of findings) {
    const name = each.zone ? `${each.label} in ${each.zone}` : each.label;
    (classes.get(name) ?? classes.set(name, []).get(name)).push(each);
  }
  const lines = [...classes].map(([label, own]) => {
    const { length, length_mm, sized_by } = own.reduce((best, next) => (next.length > best.length ? next : best));
    const size = length_mm ? `${+length_mm.toPrecision(length_mm < 10 ? 2 : 3)} mm` : `${Math.round(length)} px`;
    const kind = { map: "about ", box: "in a box of " }[sized_by] ?? "";
    const excused = own.filter((each) => each.excused).length;
    return `${own.length} × ${label}, ${own.length > 1 ? "the longest " : ""}${kind}${size}${excused ? ` (${excused} excused)` : ""}`;
  });
  return lines.length ? lines : ["Nothing was found."];
}

// Returns the heading of an answer, and the lines under it. An unknown image gets no class.
function describe(answer) {
  const { verdict, error, unknown } = answer;
  const label = (answer.label ?? answer.labels) || "No label";
  const confidence = `${(100 * answer.confidence).toFixed(1)}% confidence`;
  const problem = error ?? answer.notice ?? OBSTACLES[answer.reason] ?? (unknown ? "This image resembles none that the model knows." : "");
  const lines = answer.reason && !problem ? [`Reason: ${answer.reason}`] : [];
  if (answer.findings && !problem) lines.push(...describeFindings(answer.findings));
  if (answer.defect_score != null && !(verdict === "review" && problem)) lines.push(`Defect score ${answer.defect_score.toFixed(2)}; a part fails above 0.`);
  if (verdict === "fail" && answer.confidence > 0 && answer.map && !unknown) lines.push(`${label}, ${confidence}`);
  if (!verdict && !error && !unknown) lines.push(confidence);
  const unsure = answer.review && !verdict ? "The model is unsure: have this one reviewed." : "";
  if (problem || unsure) lines.push(make("span", { className: "warning" }, problem || unsure));
  return [verdict ? badge(verdict) : error ? "Not judged" : unknown ? "Unknown" : label, lines];
}

function resultCard(name, file, answer) {
  const [heading, lines] = describe(answer), views = [];
  if (answer.picture) {
    const isShowable = /^image\/(png|jpeg|webp|bmp)$/.test(file.type), meansNothing = answer.unknown || answer.reason in OBSTACLES;
    const map = answer.map === undefined ? "Findings" : answer.map === null ? "Anomaly map" : meansNothing ? "Heat map" : `Evidence for ${answer.map}`;
    if (!(meansNothing && isShowable)) views.push({ name: map, sources: ["data:image/png;base64," + answer.picture] });
    if (isShowable) views.push({ name: "Image", sources: [URL.createObjectURL(file)] });
    part("key").hidden = answer.map === undefined;
  }
  const caption = [make("h2", {}, heading), ...lines, make("span", { className: "quiet" }, name)];
  const element = card(views, caption.map((line) => [line]), 1);
  element.style.order = answer.error ? ORDER.review : ORDER[answer.verdict] ?? ORDER.pass;
  return element;
}

async function classify(files) {
  latest = files;
  part("results").replaceChildren();
  part("summary").textContent = "";
  part("note").textContent = files.length > MAX_FILES
    ? `That is more than ${MAX_FILES} files. Drop fewer, or use the command pyrapool predict.`
    : files.length ? "" : "There is no file in that.";
  if (part("note").textContent) return;
  const counts = new Map();
  for (const [index, [name, promised]] of files.entries()) {
    part("summary").textContent = `Looking at ${index + 1} of ${files.length}…`;
    const file = await promised, answer = await ask(name, file).catch((error) => error);
    if (files !== latest) return;
    if (answer instanceof Error) {
      part("summary").textContent = index ? `Stopped after ${index} of ${files.length}.` : "";
      part("note").textContent = answer.message;
      return;
    }
    part("results").append(resultCard(name, file, answer));
    const outcome = answer.verdict ?? (answer.error ? "not judged" : answer.review ? "for review" : "decided");
    counts.set(outcome, (counts.get(outcome) ?? 0) + 1);
  }
  const tally = [...counts].sort().map(([outcome, count]) => `${count} ${outcome}`).join(", ");
  part("summary").textContent = files.length > 1 ? `${files.length} files: ${tally}.` : "";
}

const named = (files) => [...files].map((file) => [file.name, file]);
part("file").onchange = ({ target }) => { classify(named(target.files)); target.value = ""; };
part("token").onchange = () => classify([...latest]);
for (const kind of ["dragover", "dragleave", "drop"]) {
  addEventListener(kind, (event) => {
    event.preventDefault();
    part("drop").classList.toggle("over", kind === "dragover");
    if (kind !== "drop") return;
    const entries = [...event.dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
    entries.length ? dropped(entries) : classify(named(event.dataTransfer.files));
  });
}
