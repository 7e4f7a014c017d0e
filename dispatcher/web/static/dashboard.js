// Every page works without this file. It refreshes them in place, and adds a few keys.
"use strict";

const REFRESH_MS = 5000;
const live = document.getElementById("live");

const identity = (node) =>
  node.nodeType === Node.ELEMENT_NODE
    ? `${node.nodeName} ${node.dataset.key ?? node.id} ${node.getAttribute("name")}`
    : node.nodeName;

// Change only what differs, so that focus, scrolling, open details and typed text all stay.
function patch(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
    return;
  }
  if (shown.isEqualNode(fresh)) return;
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  const spare = new Map();
  for (const child of shown.childNodes) {
    if (!spare.has(identity(child))) spare.set(identity(child), []);
    spare.get(identity(child)).push(child);
  }
  const wanted = [...fresh.childNodes].map((child) => {
    const twin = spare.get(identity(child))?.shift();
    if (twin) patch(twin, child);
    return twin ?? child;
  });
  for (const gone of [...spare.values()].flat()) gone.remove();
  // Moving a node would take its focus, so the others are arranged around the one that has it.
  let next = null;
  for (const child of wanted.reverse()) {
    if (child.contains(document.activeElement)) {
      while (child.nextSibling && child.nextSibling !== next) child.nextSibling.remove();
    } else if (child.parentNode !== shown || child.nextSibling !== next) {
      shown.insertBefore(child, next);
    }
    next = child;
  }
}

const isOn = () => sessionStorage.getItem("dispatcher-live") !== "off";
const isSelecting = () =>
  !getSelection().isCollapsed || document.querySelector("input[name=run]:checked") !== null;

function show(state) {
  live.textContent = state;
  live.dataset.state = state;
  live.setAttribute("aria-pressed", isOn());
}

async function refresh() {
  if (!isOn() || document.hidden) return;
  if (isSelecting()) return show("Held");
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(20000) });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!fresh.getElementById("clock")) return show("Stale");
    if (!isOn() || isSelecting()) return;
    for (const id of ["main", "clock"]) patch(document.getElementById(id), fresh.getElementById(id));
    document.title = fresh.title;
    show("Live");
  } catch {
    show("Stale");
  }
}

async function keepRefreshing() {
  await refresh();
  setTimeout(keepRefreshing, REFRESH_MS);
}

if (live) {
  live.hidden = false;
  show(isOn() ? "Live" : "Off");
  live.addEventListener("click", () => {
    sessionStorage.setItem("dispatcher-live", isOn() ? "off" : "on");
    show(isOn() ? "Live" : "Off");
    refresh();
  });
  document.addEventListener("visibilitychange", refresh);
  setTimeout(keepRefreshing, REFRESH_MS);
}

// A note of what was just done should not come back on a reload.
const address = new URL(location.href);
if (address.searchParams.has("done")) {
  address.searchParams.delete("done");
  history.replaceState(null, "", address);
}

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm ?? event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

document.addEventListener("change", ({ target }) => {
  if (!target.matches("[data-all]")) return;
  for (const box of target.form.querySelectorAll("input[name=run]")) box.checked = target.checked;
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || target.matches("input, select")) return;
  let destination = null;
  if (key === "/") {
    destination = document.querySelector("[role=search] input");
  } else if (target.matches(".strip a")) {
    destination = {
      ArrowLeft: target.previousElementSibling,
      ArrowRight: target.nextElementSibling,
      Home: target.parentNode.firstElementChild,
      End: target.parentNode.lastElementChild,
    }[key];
  }
  if (destination) {
    event.preventDefault();
    destination.focus();
  }
});
