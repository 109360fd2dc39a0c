// The figures after an Arabic or Hebrew name would move to its left. A left-to-right mark after the name keeps them in place.
const RIGHT_TO_LEFT = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc](?![ \d\u200c\u200d_-]*[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc])/g;
const inOrder = (child) => (typeof child === "string" ? child.replace(RIGHT_TO_LEFT, "$&\u200e") : child);

// A string among an element's children becomes a text node, so a user's names are never read as markup.
function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.map(inOrder));
  return element;
}

// A verdict, or another word of state, in its colour.
const badge = (word) => make("span", { className: `badge ${word}` }, word);

// Images of one shape, on top of each other: a photograph, and perhaps a heat map.
const layers = (sources) => make("span", { className: "layers" }, ...sources.map((src) => make("img", { src, alt: "" })));

// Thumbnails over a caption. They open the viewer.
//   views: [{ name, sources }], each a way to look at the sample, with the URLs of its layers.
//   lines: of the caption, each an array of strings and elements.
//   thumbnails: how many of the first views are shown.
function card(views, lines, thumbnails = 2) {
  const caption = make("figcaption", {}, ...lines.map((line) => make("div", {}, ...line)));
  const shown = views.slice(0, thumbnails).map((view) => Object.assign(layers(view.sources), { title: view.name }));
  const onclick = ({ target }) => enlarge(views, Math.max(0, shown.indexOf(target.closest(".layers"))), caption);
  const button = make("button", { ariaLabel: "Enlarge", hidden: !views.length, onclick }, ...shown);
  return make("figure", { className: "card" }, button, caption);
}

// Fills the window with one of `views`. A click zooms in on that place, which stays put when the view changes.
function enlarge(views, first, caption) {
  const stage = make("div", { className: "stage" });
  const tabs = views.map((view, index) => make("button", { onclick: () => show(index) }, view.name));
  const close = make("button", { onclick: () => viewer.close() }, "Close");
  const viewer = make("dialog", { className: "viewer" }, make("nav", {}, ...tabs, close), stage, caption.cloneNode(true));

  function show(index) {
    tabs.forEach((tab, other) => { tab.ariaPressed = String(other === index); });
    stage.replaceChildren(layers(views[index].sources));
  }

  stage.onclick = ({ clientX, clientY }) => {
    const { left, top, width, height } = stage.getBoundingClientRect();
    stage.classList.toggle("zoomed");
    stage.scrollTo((clientX - left) * (stage.scrollWidth / width - 1), (clientY - top) * (stage.scrollHeight / height - 1));
  };
  viewer.onclose = () => viewer.remove();
  show(first);
  document.body.append(viewer);
  viewer.showModal();
  tabs[first].focus();
}
