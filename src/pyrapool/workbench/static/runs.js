// Sets of pixels, as the label table holds them: the start and the length of each run, down the image's columns from pixel 1.
// The work grows with the outline, and not with the image. `size` is the image's { width, height }.
// A column is [x, top, bottom], and a box [xmin, ymin, xmax, ymax]. Their ends lie just outside them.

// The pixels for which `keep(isInFirst, isInSecond)` holds. The runs that are given may overlap, in any order.
function combine(first, second, keep) {
  const edges = [first, second].flatMap((runs, which) =>
    runs.map((value, index) => (index % 2 ? [runs[index - 1] + value, which, -1] : [value, which, 1])));
  const depths = [0, 0], changes = [];
  edges.sort(([a], [b]) => a - b).forEach(([at, which, step], index) => {
    depths[which] += step;
    const isInside = changes.length % 2 === 1;
    if (edges[index + 1]?.[0] !== at && keep(depths[0] > 0, depths[1] > 0) !== isInside) changes.push(at);
  });
  return changes.map((at, index) => (index % 2 ? at - changes[index - 1] : at));
}

export const union = (all) => combine(all.flat(), [], (isIn) => isIn);
export const subtract = (first, second) => combine(first, second, (a, b) => a && !b);
export const intersect = (first, second) => combine(first, second, (a, b) => a && b);

export function columnsOf(runs, { height }) {
  const columns = [];
  for (let index = 0; index < runs.length; index += 2) {
    const start = runs[index] - 1, stop = start + runs[index + 1];
    for (let x = Math.floor(start / height); x * height < stop; x++) columns.push([x, Math.max(0, start - x * height), Math.min(height, stop - x * height)]);
  }
  return columns;
}

// What of the columns lies in the image.
function fromColumns(columns, { width, height }) {
  const inside = columns.map(([x, top, bottom]) => [x, Math.max(0, top), Math.min(height, bottom)]);
  return union(inside.filter(([x, top, bottom]) => x >= 0 && x < width && bottom > top).map(([x, top, bottom]) => [x * height + top + 1, bottom - top]));
}

export const boundsOf = (runs, size) => columnsOf(runs, size).reduce(
  ([xmin, ymin, , ymax], [x, top, bottom]) => [Math.min(xmin, x), Math.min(ymin, top), x + 1, Math.max(ymax, bottom)], [Infinity, Infinity, 0, 0]);

export const areaOf = (runs) => runs.reduce((sum, value, index) => sum + (index % 2) * value, 0);

// The 8-connected parts, by union-find over the columns.
export function partsOf(runs, size) {
  const columns = columnsOf(runs, size), parents = [...columns.keys()];
  const root = (index) => {
    while (parents[index] !== index) index = parents[index] = parents[parents[index]];
    return index;
  };
  columns.forEach(([x, top, bottom], index) => {
    for (let other = index - 1; columns[other]?.[0] >= x - 1; other--) {
      if (columns[other][1] <= bottom && columns[other][2] >= top) parents[root(other)] = root(index);
    }
  });
  return [...Map.groupBy(columns, (_, index) => root(index)).values()].map((part) => fromColumns(part, size));
}

const range = (start, stop) => Array.from({ length: Math.max(0, stop - start) }, (_, index) => start + index);

export const fillBox = ([xmin, ymin, xmax, ymax], size) => fromColumns(range(xmin, xmax).map((x) => [x, ymin, ymax]), size);

// The pixels whose centres lie in a polygon, by the even-odd rule.
export function fillPolygon(corners, size) {
  const xs = corners.map(([x]) => x), edges = corners.map((corner, index) => [corners.at(index - 1), corner]);
  return fromColumns(range(Math.floor(Math.min(...xs)), Math.ceil(Math.max(...xs))).flatMap((x) => {
    const centre = x + 0.5, crossing = edges.filter(([[from], [to]]) => (from <= centre) !== (to <= centre));
    const rows = crossing.map(([[x0, y0], [x1, y1]]) => Math.ceil(y0 + ((centre - x0) * (y1 - y0)) / (x1 - x0) - 0.5)).sort((a, b) => a - b);
    return range(0, rows.length / 2).map((pair) => [x, rows[2 * pair], rows[2 * pair + 1]]);
  }), size);
}

// The pixels that a round brush covers along a path. It always covers the pixel under its centre.
export function fillStroke(path, radius, size) {
  const dab = (x, y) => range(-Math.floor(radius), Math.floor(radius) + 1).map((offset) => {
    const half = Math.floor(Math.sqrt(radius ** 2 - offset ** 2));
    return [Math.floor(x) + offset, Math.floor(y) - half, Math.floor(y) + half + 1];
  });
  return fromColumns(path.flatMap(([x1, y1], index) => {
    const [x0, y0] = path[index - 1] ?? path[0], steps = Math.ceil(Math.hypot(x1 - x0, y1 - y0) / Math.max(1, radius / 4)) || 1;
    return range(1, steps + 1).flatMap((step) => dab(x0 + ((x1 - x0) * step) / steps, y0 + ((y1 - y0) * step) / steps));
  }), size);
}
