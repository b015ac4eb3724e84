// Keeps a page current by fetching it again. A page does not use the event stream, because a
// browser allows six connections to a host, and a seventh tab would never load.
"use strict";

const PAUSE_MS = 1500;
const AGES = [[86400, "d"], [3600, "h"], [60, "min"]];
const sections = (page) => [...page.querySelectorAll("[data-live]")];
const served = new Map(sections(document).map((section) => [section.id, section.innerHTML]));
const toggled = new Map();
let version = null;

function showTimes() {
  for (const time of document.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    const seconds = (Date.now() - moment) / 1000;
    const [size, unit] = AGES.find(([least]) => Math.abs(seconds) >= least) ?? [];
    const span = `${Math.floor(Math.abs(seconds) / size)} ${unit}`;
    const [past, future] = unit ? [`${span} ago`, `in ${span}`] : ["just now", "in a moment"];
    const text = seconds > -5 ? past : future; // clocks differ a little
    if (time.textContent !== text) time.textContent = text;
    time.title = moment.toLocaleString();
  }
}

function swap(page) {
  document.title = page.title;
  for (const fresh of sections(page)) {
    const shown = document.getElementById(fresh.id);
    if (!shown) return location.reload();
    if (served.get(fresh.id) === fresh.innerHTML) continue;
    served.set(fresh.id, fresh.innerHTML);
    for (const details of fresh.querySelectorAll("details")) {
      details.open = toggled.get(details.id) ?? details.open;
    }
    shown.replaceWith(fresh);
  }
}

async function refresh() {
  // Built from parts, since fetch refuses an address that has a password in it.
  const response = await fetch(location.origin + location.pathname + location.search, {
    headers: version ? { "If-None-Match": version } : {},
    signal: AbortSignal.timeout(15000),
  });
  if (response.ok) {
    swap(new DOMParser().parseFromString(await response.text(), "text/html"));
    version = response.headers.get("ETag");
  }
  return response.ok || response.status === 304;
}

async function follow() {
  // Swapping a section would take away what the reader is selecting.
  if (!document.hidden && getSelection().isCollapsed) {
    const live = await refresh().catch(() => false);
    const connection = document.getElementById("connection");
    connection.className = live ? "good" : "bad";
    const text = live ? "Live" : "Offline";
    if (connection.textContent !== text) connection.textContent = text;
  }
  showTimes();
  setTimeout(follow, PAUSE_MS);
}

async function copy(button) {
  const code = button.parentElement.querySelector("code");
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(code); // plain HTTP off loopback has no clipboard
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

document.addEventListener("click", ({ target }) => {
  const details = target.closest("summary")?.parentElement;
  if (details) toggled.set(details.id, !details.open);
  if (target.matches("[data-copy]")) copy(target);
});
showTimes();
follow();
