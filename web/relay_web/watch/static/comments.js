// Comments on lines of the diff. They stay in this browser until they are sent as one message.
import { ask, beside, describe, element, newKey, requestOf, send } from "./actions.js";
import { person, store, stored } from "./session.js";

const LINE = "#change tr[data-line]";
const CARRIERS = ["reply", "steer", "amend"];
const QUOTED = 1000;
const byId = (id) => document.getElementById(id);
const subject = byId("actions").dataset.subject;
const KEY = `relay.comments.${subject}`;
const comments = () => stored(KEY) ?? [];
const patch = () => byId("change")?.dataset.patch;
const place = ({ path, line, side }) => `${path}, ${side === "old" ? "removed line" : "line"} ${line}`;
const isSame = (a, b) => ["path", "side", "line", "quote"].every((name) => a[name] === b[name]);

function lineOf(row) {
  const file = row.closest("[data-path]").dataset;
  const { side, line } = row.dataset;
  const path = (side === "old" && file.oldPath) || file.path;
  return { path, side, line: Number(line), quote: row.lastElementChild.textContent.slice(0, QUOTED) };
}

function rowOf(comment) {
  const rows = document.querySelectorAll(`${LINE}[data-side="${comment.side}"][data-line="${comment.line}"]`);
  return [...rows].find((row) => isSame(lineOf(row), comment));
}

const isOutdated = (comment) => comment.patch !== patch() && !rowOf(comment);

function save(all) {
  store(KEY, all.length ? all : null);
  draw();
}

function remove(ids) {
  save(comments().filter(({ id }) => !ids.includes(id)));
}

function edit(line) {
  const dialog = byId("comment");
  const old = comments().find((comment) => isSame(comment, line));
  dialog.querySelector("h2").textContent = place(line);
  dialog.querySelector(".quote").textContent = line.quote;
  const removal = dialog.querySelector(".danger");
  removal.hidden = !old;
  removal.onclick = () => {
    remove([old.id]);
    dialog.close();
  };
  const made = { patch: patch(), ...line, id: newKey() };
  const keep = (box, text) => {
    if (!text.trim()) return beside(box, { message: "The comment is blank." });
    save([...comments().filter(({ id }) => id !== old?.id), { ...made, text }]);
    dialog.close();
    return true;
  };
  ask(dialog, `${subject} ${place(line)}`, keep, old?.text);
}

function listed(comment) {
  const button = (label, change) => {
    const onclick = () => {
      byId("comments").focus(); // the list is drawn again, without this button
      change();
    };
    return element("button", { type: "button", textContent: label, ariaLabel: `${label}: ${place(comment)}`, onclick });
  };
  return element(
    "li",
    {},
    element("b", { textContent: place(comment) + (isOutdated(comment) ? ", of an earlier version" : "") }),
    element("code", { className: "quote", textContent: comment.quote }),
    element("p", { className: "prose", textContent: comment.text }),
    element("div", { className: "tools" }, button("Edit", () => edit(comment)), button("Remove", () => remove([comment.id]))),
  );
}

function drawInDiff() {
  const wanted = new Map(comments().map((comment) => [comment.id, comment]));
  for (const row of document.querySelectorAll("tr.comment")) {
    const comment = wanted.get(row.dataset.comment);
    if (comment && row.previousElementSibling === rowOf(comment)) wanted.delete(comment.id);
    else row.remove();
  }
  for (const comment of wanted.values()) {
    const row = element("tr", { className: "comment with-token" }, element("td", { colSpan: 2 }, element("p", { textContent: comment.text })));
    row.dataset.comment = comment.id;
    rowOf(comment)?.after(row);
  }
}

function draw() {
  const all = comments();
  drawInDiff();
  byId("tray").hidden = !all.length;
  byId("review").textContent = `Review and send ${all.length} comment${all.length === 1 ? "" : "s"}`;
  byId("comments").querySelector("ul").replaceChildren(...all.map(listed));
  if (!all.length) byId("comments").close();
}

/** Name the action that would carry the comments now, and return its request, if there is one. */
function chooseCarrier(dialog) {
  const offered = (action) => document.querySelector(`.actions[data-subject="${CSS.escape(subject)}"] [data-action="${action}"]`);
  const carrier = CARRIERS.map(offered).find(Boolean);
  if (carrier) describe(dialog, carrier, "Comments");
  dialog.querySelector("[type=submit]").textContent = carrier ? `Send as ${carrier.dataset.noun}` : "Send";
  return carrier && requestOf(carrier);
}

function review() {
  const dialog = byId("comments");
  let request = chooseCarrier(dialog);
  draw();
  ask(dialog, `${subject} remark`, async (box, text) => {
    const sent = comments();
    const lines = sent.map((comment) => ({ ...comment, outdated: isOutdated(comment) }));
    if (!request) beside(box, { message: "No agent can take a message for this workflow now. Your comments are kept." });
    const done = request && (await send(box, { ...request, text, comments: lines }));
    if (done) remove(sent.map(({ id }) => id));
    else request = chooseCarrier(dialog);
    return done;
  });
}

// The lines of a file are one tab stop, in which the arrow keys move the focus.
function move(box, from, key) {
  const rows = [...box.querySelectorAll("tr[data-line]")];
  const inView = () => rows.findIndex((row) => row.getBoundingClientRect().top > innerHeight / 8);
  const at = rows.indexOf(from);
  const next = from ? { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: rows.length - 1 }[key] : Math.max(0, inView());
  if (rows[next]) focus(rows[next]);
  return Boolean(rows[next]);
}

function focus(row) {
  row.tabIndex = -1;
  row.focus({ preventScroll: true });
  const box = row.closest(".code");
  const left = box.scrollLeft;
  row.scrollIntoView({ block: "nearest" });
  box.scrollLeft = left;
}

document.addEventListener("keydown", (event) => {
  const box = event.target.closest("#change .code");
  if (!box || !person() || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
  const row = event.target.closest(LINE);
  if (row && event.key === "Enter") edit(lineOf(row));
  else if (!(["ArrowDown", "ArrowUp", "Home", "End", "Enter"].includes(event.key) && move(box, row, event.key))) return;
  event.preventDefault();
});
document.addEventListener("click", ({ target }) => {
  if (target.id === "review") review();
  // With a mouse, the text of a line is for selecting. A finger needs the whole line as its target.
  const isTarget = target.closest("th") || matchMedia("(pointer: coarse)").matches;
  const row = target.closest("tr.comment")?.previousElementSibling ?? (isTarget && target.closest(LINE));
  if (!row || !person() || !getSelection().isCollapsed) return;
  focus(row);
  edit(lineOf(row));
});
new MutationObserver(drawInDiff).observe(byId("diff"), { childList: true, subtree: true });
addEventListener("storage", ({ key }) => key === KEY && draw());
draw();
