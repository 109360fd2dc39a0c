// A canvas that pans and zooms over an image of any size, down to single pixels.
// It draws an overview, and over that the part in view, which the server cuts from the full image.

import { address, get, getBlob } from "./api.js";

const OVERVIEW_SIDE = 1600, MAX_SIDE = 4096, MAX_ZOOM = 64, SETTLE_MILLISECONDS = 120;

const bitmap = async (url, signal) => createImageBitmap(await getBlob(url, signal));

export class Stage {
  // `zoom` is in screen pixels per image pixel, and (`left`, `top`) is the image point at the canvas's corner.
  name = null; width = 0; height = 0; zoom = 1; left = 0; top = 0; contrast = false; problem = ""; mapProblem = "";
  #layers = {}; #mapAddress = null; #mapRequest; #timer; #isFetching = false; #isFitted = true;

  // `drawOver(context)` adds to each drawing. `onChange` hears of whatever the page may want to show.
  constructor(canvas, drawOver, onChange) {
    Object.assign(this, { canvas, drawOver, onChange });
    new ResizeObserver(() => (this.#isFitted ? this.fit() : this.#moved())).observe(canvas);
  }

  get isReady() { return Boolean(this.#layers.overview); }

  get awaitsMap() { return Boolean(this.#mapRequest); }

  async show(name) {
    Object.assign(this, { name, width: 0, height: 0, problem: "" });
    this.#layers = {};
    this.showMap(null);
    try {
      const { width, height } = await get("facts", { name });
      const overview = name === this.name && await this.#cut([0, 0, width, height], OVERVIEW_SIDE, false);
      if (name !== this.name) return;
      Object.assign(this, { width, height });
      this.#layers.overview = overview;
      this.fit();
    } catch (error) {
      if (name === this.name) this.problem = error.message;
      this.onChange();
    }
  }

  // Lays the heat map at `url` over the image; null takes it off.
  async showMap(url) {
    if (url === this.#mapAddress) return;
    this.#mapAddress = url;
    this.mapProblem = "";
    delete this.#layers.map;
    this.#mapRequest?.abort();
    const request = this.#mapRequest = url ? new AbortController() : null;
    const image = url && await bitmap(url, request.signal).catch((error) => error);
    if (request !== this.#mapRequest) return;
    if (image instanceof Error) this.mapProblem = `No heat map could be made. ${image.message}`;
    else if (image) this.#layers.map = { image };
    this.#mapRequest = null;
    this.onChange();
  }

  setContrast(contrast) {
    this.contrast = contrast;
    delete this.#layers.detail;
    this.#moved();
  }

  get #fitZoom() { return 0.98 * Math.min(this.canvas.clientWidth / this.width, this.canvas.clientHeight / this.height, MAX_ZOOM); }

  fit() {
    if (!this.isReady || !this.canvas.clientWidth) return;
    this.zoom = this.#fitZoom;
    this.left = (this.width - this.canvas.clientWidth / this.zoom) / 2;
    this.top = (this.height - this.canvas.clientHeight / this.zoom) / 2;
    this.#moved(true);
  }

  // Zooms about the canvas point (x, y), which stays put.
  zoomBy(factor, x = this.canvas.clientWidth / 2, y = this.canvas.clientHeight / 2) {
    if (!this.isReady) return;
    const [atX, atY] = this.toImage(x, y);
    this.zoom = Math.max(Math.min(this.#fitZoom, 1), Math.min(this.zoom * factor, MAX_ZOOM));
    this.panTo(atX - x / this.zoom, atY - y / this.zoom);
  }

  // The middle of the canvas stays on the image, so that it cannot be lost.
  panTo(left, top) {
    const inside = (start, view, size) => Math.max(-view / 2, Math.min(start, size - view / 2));
    this.left = inside(left, this.canvas.clientWidth / this.zoom, this.width);
    this.top = inside(top, this.canvas.clientHeight / this.zoom, this.height);
    this.#moved();
  }

  toImage(x, y) { return [this.left + x / this.zoom, this.top + y / this.zoom]; }

  // Gives x, y, width and height on the canvas.
  toCanvas([xmin, ymin, xmax, ymax]) { return [xmin - this.left, ymin - this.top, xmax - xmin, ymax - ymin].map((length) => length * this.zoom); }

  draw() {
    const { canvas } = this, context = canvas.getContext("2d"), { overview, detail, map } = this.#layers;
    Object.assign(canvas, { width: canvas.clientWidth * devicePixelRatio, height: canvas.clientHeight * devicePixelRatio });
    if (!overview) return;
    context.scale(devicePixelRatio, devicePixelRatio);
    context.imageSmoothingQuality = "high";
    for (const layer of [overview, detail, map].filter(Boolean)) {
      const box = layer.box ?? overview.box;
      context.imageSmoothingEnabled = layer === map || !layer.isExact || this.zoom < 6;
      context.drawImage(layer.image, ...this.toCanvas(box));
    }
    this.drawOver(context);
  }

  #moved(isFitted = false) {
    this.#isFitted = isFitted;
    this.draw();
    this.onChange();
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#fetchDetail(), SETTLE_MILLISECONDS);
  }

  async #cut(box, side, contrast) {
    const image = await bitmap(address("region", { name: this.name, box, side, contrast }));
    return { image, box, isExact: image.width === box[2] - box[0] && image.height === box[3] - box[1] };
  }

  // One request at a time, so that a long drag leaves no queue behind it.
  async #fetchDetail() {
    const { overview } = this.#layers;
    if (!overview || (!this.contrast && (overview.isExact || overview.image.width >= this.width * this.zoom * devicePixelRatio))) return;
    if (this.#isFetching) return this.#moved(this.#isFitted);
    const { name, contrast, canvas } = this, [right, bottom] = this.toImage(canvas.clientWidth, canvas.clientHeight);
    const box = [Math.max(0, Math.floor(this.left)), Math.max(0, Math.floor(this.top)), Math.min(this.width, Math.ceil(right)), Math.min(this.height, Math.ceil(bottom))];
    const side = Math.ceil(Math.max(box[2] - box[0], box[3] - box[1]) * Math.min(1, this.zoom * devicePixelRatio));
    this.#isFetching = true;
    const detail = await this.#cut(box, Math.min(side, MAX_SIDE), contrast).catch(() => null);
    this.#isFetching = false;
    if (detail && name === this.name && contrast === this.contrast) this.#layers.detail = detail;
    this.draw();
  }
}
