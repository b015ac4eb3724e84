// Keeps a page current by fetching it again. A page does not use the event stream, because a
// browser allows six connections to a host, and a seventh tab would never load.
import { patch, remember, replace } from "./patch.js";
import { steadily } from "./steady.js";

const [PAUSE_MS, HIDDEN_PAUSE_MS, LATE_MS, TIMEOUT_MS] = [1500, 30000, 8000, 30000];
const AGES = [[86400, "d"], [3600, "h"], [60, "min"]];
const byId = (id) => document.getElementById(id);
const sections = (page) => [...page.querySelectorAll("[data-live]")];

const served = new Map(sections(document).map((section) => [section.id, remember(section)]));
const seen = new Set(); // the ids of the sections with `data-shows` that have been on screen
const wordsWhenLive = new WeakMap();
let title = document.title;
let version = null;
let newest = null; // the server's last page
let isPending = false; // whether that page has yet to be shown
let currentAt = new Date(); // when the page was last known to be current
let isPressed = false;
let requests = Promise.resolve();

function setText(element, text) {
  // The text node stays, since a patch may change it later.
  const node = element.firstChild ?? element.appendChild(new Text());
  if (node.data !== text) node.data = text;
}

function showTimes() {
  for (const time of document.querySelectorAll("main time")) {
    const moment = new Date(time.dateTime);
    const seconds = (Date.now() - moment) / 1000;
    const [size, unit] = AGES.find(([least]) => Math.abs(seconds) >= least) ?? [];
    const span = `${Math.floor(Math.abs(seconds) / size)} ${unit}`;
    const [past, future] = unit ? [`${span} ago`, `in ${span}`] : ["just now", "in a moment"];
    setText(time, seconds > -5 ? past : future); // clocks differ a little
    time.title = moment.toLocaleString();
  }
}

function showConnection(state, cause = "") {
  const isOffline = state === "offline";
  const isToday = currentAt.toDateString() === new Date().toDateString();
  const moment = isToday ? currentAt.toLocaleTimeString() : currentAt.toLocaleString();
  document.documentElement.dataset.connection = state;
  document.title = isOffline ? `Offline · ${title}` : title;
  setText(byId("connection"), state[0].toUpperCase() + state.slice(1));
  setText(byId("stale"), cause && `${cause} Last updated ${moment}.`);
  for (const element of document.querySelectorAll("[data-offline]")) {
    if (element.textContent !== element.dataset.offline) wordsWhenLive.set(element, element.textContent);
    setText(element, isOffline ? element.dataset.offline : wordsWhenLive.get(element));
  }
}

/** Return the ids of the sections that the reader has seen, and that now show something else. */
function superseded() {
  const differs = (id) => newest.getElementById(id)?.dataset.shows !== served.get(id).dataset.shows;
  return [...seen].filter(differs);
}

function update(held = superseded(), replaced = []) {
  for (const section of sections(newest)) {
    const [old, shown] = [served.get(section.id), byId(section.id)];
    if (!old) continue;
    const isHeld = held.includes(section.id) || held.includes(section.dataset.heldWith);
    shown.toggleAttribute("data-held", isHeld);
    if (isHeld || old.isEqualNode(section)) continue;
    const fresh = section.cloneNode(true);
    if (replaced.includes(section.id)) {
      shown.dispatchEvent(new Event("live:replace", { bubbles: true }));
      replace(old, fresh);
    } else patch(old, fresh);
    served.set(section.id, fresh);
  }
  [title, isPending] = [newest.title, false];
  byId("newer").hidden = !held.length;
  watchSections();
  showTimes();
  document.dispatchEvent(new Event("live:updated"));
}

const onScreen = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) if (isIntersecting) seen.add(target.id);
});

function watchSections() {
  onScreen.disconnect();
  for (const section of document.querySelectorAll("[data-live][data-shows]:not([data-shows=''])")) {
    onScreen.observe(section);
  }
}

function loadNewer() {
  const ids = superseded();
  seen.clear();
  steadily(() => update([], ids));
  const section = byId(ids[0]);
  section.tabIndex = -1;
  section.focus({ preventScroll: true });
  section.scrollIntoView();
}

/** Fetch the page into `newest`. Returns what went wrong, if anything. */
async function fetchPage() {
  // Built from parts, since fetch refuses an address that has a password in it.
  const response = await fetch(location.origin + location.pathname + location.search, {
    headers: version ? { "If-None-Match": version } : {},
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (response.status === 304) return;
  if (response.status === 503) return "Relay cannot read its database.";
  if (byId("error")) return response.ok ? location.reload() : undefined;
  if (!response.ok) return `Relay answers with error ${response.status}.`;
  newest = new DOMParser().parseFromString(await response.text(), "text/html");
  version = response.headers.get("ETag");
  isPending ||= sections(newest).some((fresh) => !served.get(fresh.id)?.isEqualNode(fresh));
}

async function poll(isAsked) {
  const silent = "Relay does not answer.";
  const late = setTimeout(() => steadily(() => showConnection("offline", silent)), LATE_MS);
  const problem = await fetchPage().catch(() => silent);
  clearTimeout(late);
  if (isPressed && !isAsked && !problem) return; // nothing moves under a finger
  steadily(() => {
    showTimes();
    if (problem) return showConnection("offline", problem);
    if (isPending && !isAsked && !getSelection().isCollapsed) {
      return showConnection("paused", "Changes wait while you have text selected.");
    }
    currentAt = new Date();
    showConnection("live"); // first, so that the patch finds the words that were served
    if (isPending) update();
    document.title = title;
  });
}

function enqueue(isAsked) {
  requests = requests.then(() => poll(isAsked)).catch((error) => {
    showConnection("offline", "The page could not update itself. Reload it.");
    reportError(error);
  });
  return requests;
}

/** Fetch the page and show it now, even if text is selected. */
export const refresh = () => enqueue(true);

async function follow() {
  await enqueue(false);
  // A hidden tab goes on slowly, for the count in its title.
  await new Promise((resume) => {
    const timer = setTimeout(wake, document.hidden ? HIDDEN_PAUSE_MS : PAUSE_MS);
    document.addEventListener("visibilitychange", wake);
    function wake() {
      clearTimeout(timer);
      document.removeEventListener("visibilitychange", wake);
      resume();
    }
  });
  follow();
}

async function copy(button) {
  const code = button.parentElement.querySelector("code");
  try {
    await navigator.clipboard.writeText(code.textContent);
    setText(button, "Copied");
  } catch {
    getSelection().selectAllChildren(code); // plain HTTP off loopback has no clipboard
    setText(button, "Selected");
  }
  setTimeout(() => setText(button, "Copy"), 1500);
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-copy]")) copy(target);
  if (target.matches("#newer button")) loadNewer();
});
document.addEventListener("pointerdown", ({ target, button }) => {
  isPressed = button === 0 && target.closest("button, a, summary") !== null;
});
for (const type of ["pointerup", "pointercancel", "blur"]) {
  addEventListener(type, () => (isPressed = false));
}
watchSections();
showTimes();
follow();
