// Every page works without this file. It refreshes them in place, tells the server this browser's
// time zone, and adds a few keys.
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
    if (name === "open" || name === "data-sent" || value === shown.getAttribute(name)) continue;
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
  !getSelection().isCollapsed || document.querySelector("input[name=ids]:checked") !== null;

function show(state, trouble = "") {
  const stale = document.getElementById("stale");
  stale.hidden = !trouble;
  stale.textContent = trouble && `This page is out of date. ${trouble}`;
  live.textContent = live.dataset.state = state;
  live.setAttribute("aria-pressed", isOn());
}

// Fetch this page again and patch it in, or throw an error that says why not.
async function update(isHeld) {
  const options = { signal: AbortSignal.timeout(20000), headers: { "Dispatcher-Refresh": "1" } };
  const response = await fetch(location.href, options).catch(() => null);
  const text = await response?.text().catch(() => "");
  const fresh = new DOMParser().parseFromString(text ?? "", "text/html");
  if (!fresh.getElementById("main") || response.status >= 500) {
    throw new Error(fresh.getElementById("refusal")?.textContent ?? "The server does not answer.");
  }
  if (isHeld()) return;
  for (const id of ["main", "clock", "access", "footer"]) {
    patch(document.getElementById(id), fresh.getElementById(id));
  }
  document.title = fresh.title;
}

async function refresh() {
  if (!isOn() || document.hidden) return;
  if (isSelecting()) return show("Held");
  try {
    await update(() => !isOn() || isSelecting());
    if (isOn()) show("Live");
  } catch (error) {
    show("Stale", error.message);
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

const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
const zoneCookie = `dispatcher-browser-zone=${encodeURIComponent(zone)}`;
if (!document.cookie.split("; ").includes(zoneCookie)) {
  document.cookie = `${zoneCookie}; path=/; max-age=31536000; samesite=lax`;
  // The server made this first page before it knew the zone.
  if (![undefined, zone].includes(document.body.dataset.zone)) update(isSelecting).catch(() => {});
}

// After Back, a filter must show what the page lists, and not what was typed into it later.
addEventListener("pageshow", ({ persisted }) => {
  for (const form of document.forms) {
    delete form.dataset.sent;
    if (persisted && form.autocomplete === "off") form.reset();
  }
});

document.addEventListener("submit", (event) => {
  const { target: form, submitter } = event;
  const question = submitter?.dataset.confirm ?? form.dataset.confirm;
  // A double click must not act twice.
  const isRepeat = Date.now() - form.dataset.sent < REFRESH_MS;
  if (isRepeat || (question && !confirm(question))) event.preventDefault();
  else if (form.method === "post") form.dataset.sent = Date.now();
});

document.addEventListener("change", ({ target }) => {
  if (!target.matches("[data-all]")) return;
  for (const box of target.form.querySelectorAll("input[name=ids]")) box.checked = target.checked;
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || target.matches("input, select, textarea")) return;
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
