// The list of recent events. EventSource cannot send a token, so the stream is read with fetch.

import { call, element, repeat } from "./api.js";

const KEPT = 200;
const SILENCE_MILLISECONDS = 30_000;
const list = document.querySelector("#events");
let lastNumber = null;
let onlyCamera = null;

const WORDING = {
  appeared: (event) => ["ok", `${event.object.label} appeared`],
  left: (event) => ["", `${event.object.label} left`],
  entered_zone: (event) => ["place", `${event.object.label} entered ${event.zone}`],
  left_zone: (event) => ["", `${event.object.label} left ${event.zone}`],
  crossed_line: (event) => ["place", `${event.object.label} crossed ${event.line} to its ${event.direction} side`],
  view_changed: () => ["degraded", "the view changed"],
  view_settled: () => ["", "the view settled"],
  online: () => ["ok", "camera online"],
  offline: () => ["offline", "camera offline"],
  degraded: () => ["degraded", "results are stale"],
  recovered: () => ["ok", "results are fresh again"],
  ended: () => ["", "the recording ended"],
};

export function showOnly(camera) {
  onlyCamera = camera;
  document.querySelector("#events-title").textContent = camera === null ? "Recent events" : `Events of ${camera}`;
  for (const row of list.children) filter(row);
}

function filter(row) {
  row.hidden = onlyCamera !== null && row.dataset.camera !== onlyCamera;
}

function add(event) {
  const [tone, text] = WORDING[event.type](event);
  const row = element("li");
  const when = new Date(event.utc);
  const time = Object.assign(element("time", when.toLocaleTimeString()), { title: when.toLocaleString() });
  Object.assign(row.dataset, { tone, camera: event.camera });
  row.append(element("span", text), time, element("small", event.camera));
  filter(row);
  list.prepend(row);
  list.children[KEPT]?.remove();
}

async function follow() {
  const headers = lastNumber === null ? {} : { "Last-Event-ID": lastNumber };
  const connection = new AbortController();
  const response = await call(`api/events/stream?recent=${KEPT}`, { headers, signal: connection.signal });
  let unfinished = "";
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (;;) {
    // keyhop sends a heartbeat, so silence is a dead connection.
    const timer = setTimeout(() => connection.abort(), SILENCE_MILLISECONDS);
    const { value, done } = await reader.read().finally(() => clearTimeout(timer));
    if (done) return;
    const messages = (unfinished + value).split("\n\n");
    unfinished = messages.pop();
    for (const [, number, body] of messages.map((each) => each.match(/^id: (\d+)\ndata: (.*)$/)).filter(Boolean)) {
      lastNumber = number;
      add(JSON.parse(body));
    }
  }
}

repeat(1000, follow);
