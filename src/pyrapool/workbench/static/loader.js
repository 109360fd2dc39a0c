// Loads the images of the grid, a few at a time and only while they are on the page.
// A browser has six connections to a server, and saving a label must never wait behind thumbnails.

import { getBlob } from "./api.js";

const AT_ONCE = 4, KEPT = 3000;
const loaded = new Map();
let waiting = [];
const running = new Set();

// Shows `url` in the element `image`, or calls `onFailure` with the reason. Those that are `slow` come last, one by one.
export function load(image, url, onFailure = () => {}, slow = false) {
  if (loaded.has(url)) {
    image.src = loaded.get(url);
    return;
  }
  waiting.push({ image, url, onFailure, slow, request: new AbortController() });
  queueMicrotask(next);
}

async function next() {
  waiting = waiting.filter(({ image }) => image.isConnected);
  for (const { image, slow, request } of running) if (slow && !image.isConnected) request.abort();
  const job = waiting.find(({ slow }) => !slow) ?? ([...running].some(({ slow }) => slow) ? null : waiting[0]);
  if (running.size >= AT_ONCE || !job) return;
  const { image, url, onFailure, request } = job;
  waiting.splice(waiting.indexOf(job), 1);
  running.add(job);
  try {
    loaded.set(url, image.src = URL.createObjectURL(await getBlob(url, request.signal)));
    if (loaded.size > KEPT) {
      const [[oldest, content]] = loaded;
      URL.revokeObjectURL(content);
      loaded.delete(oldest);
    }
  } catch (error) {
    onFailure(error.message);
  }
  running.delete(job);
  next();
}
