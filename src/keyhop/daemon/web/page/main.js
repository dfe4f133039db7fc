// The page as a whole: health once a second, and the form that adds a camera.

import { call, element, repeat } from "./api.js";
import { showOnly } from "./events.js";
import { Tile } from "./tile.js";

const find = (selector) => document.querySelector(selector);
const tiles = new Map();
let chosen = null;

function choose(name) {
  chosen = chosen === name ? null : name;
  for (const [each, tile] of tiles) tile.root.classList.toggle("chosen", each === chosen);
  tiles.get(chosen)?.root.scrollIntoView({ block: "nearest" });
  showOnly(chosen);
}

function showStatus(text, tone, faults) {
  find("#status").textContent = text;
  find("#status").dataset.tone = tone;
  const banner = find("#faults");
  if (banner.textContent !== faults.join("")) banner.replaceChildren(...faults.map((each) => element("p", each)));
}

function show(health) {
  const cameras = Object.values(health.cameras ?? {});
  for (const [name, tile] of tiles) {
    if (cameras.some((camera) => camera.name === name)) continue;
    if (name === chosen) choose(name);
    tile.remove();
    tiles.delete(name);
  }
  for (const camera of cameras) {
    const { name } = camera;
    if (!tiles.has(name)) tiles.set(name, new Tile(name, find("#grid"), () => choose(name)));
    tiles.get(name).update(camera);
  }
  const failing = Object.entries(health.sinks ?? {}).filter(([, sink]) => sink.fault);
  const faults = [
    health.config_fault && `The old config is still running. ${health.config_fault}`,
    health.store_fault,
    ...failing.map(([name, sink]) => `${name}: ${sink.fault}. Events waiting: ${sink.waiting}.`),
  ];
  showStatus(health.status, health.status, faults.filter(Boolean));
  const well = cameras.filter((camera) => camera.state === "ok").length;
  find("#summary").textContent = cameras.length ? `${well} of ${cameras.length} cameras ok` : "";
  find("#device").textContent = health.device ?? "";
  find("#no-cameras").hidden = cameras.length > 0 || !health.device;
}

repeat(1000, async () => {
  try {
    show(await (await call("healthz")).json());
  } catch {
    showStatus("unreachable", "offline", ["keyhop does not answer. What is shown is out of date."]);
    for (const tile of tiles.values()) tile.root.classList.add("stale");
  }
});

const adding = find("#add");
find("#open-add").onclick = () => {
  // Not on closing, as a refusal may come after that.
  adding.querySelector(".error").textContent = "";
  adding.showModal();
};
find("#cancel-add").onclick = () => adding.close();
adding.onclose = () => adding.querySelector("form").reset();
adding.onsubmit = (event) => {
  event.preventDefault();
  const body = JSON.stringify(Object.fromEntries([...new FormData(event.target)].filter(([, value]) => value)));
  call("api/cameras", { method: "POST", headers: { "Content-Type": "application/json" }, body }).then(
    () => adding.close(),
    (error) => (adding.querySelector(".error").textContent = error.message),
  );
};
