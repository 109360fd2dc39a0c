// The scrolling grid. Only the rows in view are on the page, so its cost does not grow with the folder.

import { cursorPlace } from "./choosing.js";
import { hasMaps, shown, view } from "./sections.js";
import { state } from "./state.js";
import { makeTile, paintHeading, paintTile } from "./tiles.js";
import { $, div } from "./widgets.js";

// In pixels. OVERSCAN is how far beyond the window rows are kept.
const GAP = 10, HEADING = 48, CAPTION = 26, OVERSCAN = 300;
const scroller = $("#scroller"), grid = $("#grid");
let elements = new Map(), cursor = -1, layout = { columns: 1, side: 0, pitch: 0, tops: [] };

function arrange() {
  // Maps need more room, but a phone still gets two columns.
  const wanted = Math.min(state.tileSize * (hasMaps() || view() === "part" ? 1.4 : 1), grid.clientWidth / (state.tileSize > 200 ? 1 : 2.2));
  const columns = Math.max(1, Math.round((grid.clientWidth + GAP) / (wanted + GAP)));
  const side = Math.floor((grid.clientWidth - GAP * (columns - 1)) / columns), pitch = side + CAPTION + GAP, tops = [0];
  for (const { names } of shown().sections) tops.push(tops.at(-1) + HEADING + Math.ceil(names.length / columns) * pitch);
  grid.style.cssText = `height: ${tops.at(-1)}px; --side: ${side}px`;
  layout = { columns, side, pitch, tops };
}

// The section, and the place within it, of the image at `place`.
function locate(place) {
  const { sections } = shown(), index = sections.findLastIndex(({ first }) => first <= place);
  return { index, offset: place - sections[index].first };
}

// The place of the image that lies `rows` (1 or -1) rows below that at `place`.
export function placeBelow(place, rows) {
  const { sections } = shown(), { columns } = layout, { index, offset } = locate(place);
  const lastRow = ({ names }) => Math.floor((names.length - 1) / columns), row = Math.floor(offset / columns) + rows;
  const stays = row >= 0 && row <= lastRow(sections[index]), section = sections[stays ? index : index + rows];
  if (!section) return place;
  return section.first + Math.min((stays ? row : rows > 0 ? 0 : lastRow(section)) * columns + offset % columns, section.names.length - 1);
}

function reveal(place) {
  const { index, offset } = locate(place), { columns, pitch, tops } = layout;
  const top = grid.offsetTop + tops[index] + HEADING + Math.floor(offset / columns) * pitch;
  const least = top + 1.5 * pitch - scroller.clientHeight, most = top - HEADING - $("#toolbar").offsetHeight;
  scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, least), most);
}

// Adds the rows that have come into view, and drops those that have left it. Those that stay are painted anew only if `all`.
function paintVisible(all) {
  const { columns, side, pitch, tops } = layout, kept = new Map();
  const from = scroller.scrollTop - grid.offsetTop - OVERSCAN, to = from + scroller.clientHeight + 2 * OVERSCAN;
  const put = (id, create, x, y, fill) => {
    const element = elements.get(id) ?? grid.appendChild(create());
    kept.set(id, element);
    if (!all && elements.has(id)) return;
    element.style.translate = `${x}px ${y}px`;
    fill(element);
  };
  shown().sections.forEach((section, index) => {
    if (tops[index + 1] < from || tops[index] > to) return;
    put(`${index}`, () => div("heading"), 0, tops[index], (heading) => paintHeading(Object.assign(heading, { section }), section));
    const top = tops[index] + HEADING, stop = Math.min(section.names.length, Math.ceil((to - top) / pitch) * columns);
    for (let offset = Math.max(0, Math.floor((from - top) / pitch)) * columns; offset < stop; offset++) {
      const name = section.names[offset], place = section.first + offset;
      const fill = (tile) => paintTile(Object.assign(tile, { place }), name, place === cursor);
      put(`${index}/${name}`, () => makeTile(name), (offset % columns) * (side + GAP), top + Math.floor(offset / columns) * pitch, fill);
    }
  });
  for (const [id, element] of elements) if (!kept.has(id)) element.remove();
  elements = kept;
}

export function paintGrid() {
  arrange();
  cursor = cursorPlace();
  if (state.cursor?.reveal && cursor >= 0) reveal(cursor);
  if (state.cursor) state.cursor.reveal = false;
  paintVisible(true);
}

scroller.addEventListener("scroll", () => paintVisible(false), { passive: true });
