// Calls to keyhop. The token lives in this tab alone, and travels only in a header.

const login = document.querySelector("#login");

login.addEventListener("cancel", (event) => event.preventDefault());
login.addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", event.target.elements.token.value.trim());
  location.reload();
});

export async function call(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const headers = { ...options.headers };
  // A header holds bytes, and a token may hold any character.
  if (token) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`;
  const response = await fetch(path, { signal: AbortSignal.timeout(10_000), ...options, headers });
  if (response.status === 401 && !login.open) {
    login.querySelector(".error").textContent = token ? "That token is wrong." : "";
    login.showModal();
  }
  if (!response.ok) throw new Error((await response.json()).detail);
  return response;
}

// Runs a task again and again, but never while the tab is hidden. A failure only makes it wait longer.
export async function repeat(milliseconds, task, goOn = () => true) {
  while (goOn()) {
    let pause = milliseconds;
    if (!document.hidden && !login.open) await task().catch(() => (pause = Math.max(pause, 1000)));
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

// All text goes in through this or textContent, so that a name is never markup.
export function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}
