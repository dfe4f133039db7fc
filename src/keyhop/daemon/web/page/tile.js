// One camera: its picture, boxes, zones and health.

import { call, element, repeat } from "./api.js";

const PREVIEW_MILLISECONDS = 200;
const WIDTH_STEP = 160;

const percent = (fraction) => `${100 * fraction}%`;
const whole = (value, scale) => (value === null ? "–" : Math.round(value * scale));

export class Tile {
  #inSight = false;
  #shown = {};
  #places = "";
  #watcher = new IntersectionObserver((entries) => (this.#inSight = entries.at(-1).isIntersecting));

  constructor(name, parent, onChoose) {
    this.path = encodeURIComponent(name);
    this.root = document.querySelector("#tile").content.firstElementChild.cloneNode(true);
    this.part("h2").textContent = name;
    const view = this.part(".view");
    view.ariaLabel = `Enlarge ${name}`;
    view.onclick = onChoose;
    view.onkeydown = (event) => event.key === "Enter" && onChoose();
    this.part(".picture").onpointermove = (event) => this.#showPointer(event);
    this.part(".remove").onclick = () => {
      if (confirm(`Remove ${name}?`)) call(`api/cameras/${this.path}`, { method: "DELETE" }).catch(alert);
    };
    parent.append(this.root);
    this.#watcher.observe(this.root);
    repeat(PREVIEW_MILLISECONDS, () => this.#preview(), () => this.root.isConnected);
  }

  part(selector) {
    return this.root.querySelector(selector);
  }

  remove() {
    this.#watcher.disconnect();
    this.root.remove();
  }

  update(camera) {
    const { state, recent, counts } = camera;
    const notices = {
      starting: "Waiting for the first picture",
      offline: `Offline: ${camera.fault}`,
      degraded: camera.fault ?? `No detector run for ${Math.round(camera.detector_age)} s`,
      ended: "The recording has ended",
      ok: camera.view_moving ? "The view is moving: zones and lines are paused" : "",
    };
    const texts = {
      ".badge": state,
      ".mode": camera.mode,
      ".notice": notices[state],
      ".rate": recent.results_per_second.toFixed(1),
      ".keys": recent.key_share === null ? "–" : `${whole(recent.key_share, 100)}%`,
      ".latency": `${whole(recent.latency_p50, 1000)} / ${whole(recent.latency_p99, 1000)}`,
      ".stretched": counts.stretched,
      ".shed": counts.shed,
    };
    for (const [selector, text] of Object.entries(texts)) this.part(selector).textContent = text;
    this.part("h2").title = camera.source;
    this.part(".badge").dataset.tone = state;
    this.part(".remove").hidden = !camera.removable;
    this.root.classList.toggle("stale", state !== "ok");
    this.hasResults = counts.results > 0;
    this.#drawPlaces(camera);
  }

  async #preview() {
    if (!this.#inSight || !this.hasResults) return;
    const pixels = this.part(".picture").clientWidth * devicePixelRatio;
    const width = Math.min(1920, Math.ceil(pixels / WIDTH_STEP) * WIDTH_STEP);
    const query = new URLSearchParams({ width });
    // A camera that has stopped gives no new frame, so a tile that grows asks for the last one again.
    if (width <= this.#shown.width) query.set("unless_frame", this.#shown.frame);
    const response = await call(`api/results/${this.path}?${query}`);
    if (response.status === 204) return;
    const result = await response.json();
    const image = this.part("img");
    image.src = result.picture;
    await image.decode();
    this.#shown = { frame: result.frame, width };
    this.part(".picture").style.setProperty("--aspect", result.size[0] / result.size[1]);
    this.part(".boxes").replaceChildren(...result.detections.map((found) => box(found, result.size)));
  }

  #drawPlaces({ zones, lines }) {
    const places = JSON.stringify([zones, lines]);
    if (places === this.#places) return;
    this.#places = places;
    const drawing = this.part("svg");
    const names = this.part(".place-names");
    drawing.replaceChildren();
    names.replaceChildren();
    for (const [tag, shapes] of [["polygon", zones], ["polyline", lines]]) {
      for (const [name, points] of Object.entries(shapes)) {
        const shape = drawing.appendChild(document.createElementNS(drawing.namespaceURI, tag));
        shape.setAttribute("points", points.join(" "));
        const [x, y] = points[0].map((each) => Math.min(each, 0.9));
        Object.assign(names.appendChild(element("span", name)).style, { left: percent(x), top: percent(y) });
      }
    }
  }

  // These are the numbers that a zone or a line is written in.
  #showPointer({ clientX, clientY, currentTarget }) {
    const { left, top, width, height } = currentTarget.getBoundingClientRect();
    const point = [(clientX - left) / width, (clientY - top) / height];
    this.part(".pointer").textContent = `[${point.map((each) => each.toFixed(2)).join(", ")}]`;
  }
}

function box({ box: [left, top, right, bottom], label, track }, [width, height]) {
  const outline = element("div", "", top / height < 0.06 ? "box high" : "box");
  Object.assign(outline.style, {
    left: percent(left / width),
    top: percent(top / height),
    width: percent((right - left) / width),
    height: percent((bottom - top) / height),
  });
  // The golden angle keeps the colours of neighbouring tracks apart.
  outline.style.setProperty("--colour", `hsl(${track * 137.5} 85% 68%)`);
  outline.append(element("span", label));
  return outline;
}
