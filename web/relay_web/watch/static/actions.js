// Sends what a button stands for. Text is typed in a dialog, which no live update touches.
import { refresh } from "./live.js";
import { person, post, signIn, signOut, store, stored } from "./session.js";

const NOTICE_MS = 8000;
const byId = (id) => document.getElementById(id);
const UNANSWERED = ["no_answer", "invalid_token"]; // after these, an earlier try may have been done
let noticeTimer;

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// randomUUID exists only on HTTPS and localhost.
export const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

function words({ message, command, notes = [] }) {
  const text = [...notes, message].join("\n");
  return command ? [`${text} `, element("code", { textContent: command })] : [text];
}

/** Tell the person, at the foot of the window. Only plain good news goes away by itself. */
function announce(news, tone = "good") {
  const notice = byId("notice");
  clearTimeout(noticeTimer);
  const link = news.link ? [" ", element("a", { href: news.link, textContent: "Open it" })] : [];
  const close = element("button", { type: "button", textContent: "Close", onclick: () => notice.replaceChildren() });
  notice.replaceChildren(element("div", { className: tone }, element("p", {}, ...words(news), ...link), close));
  if (tone === "good" && !news.link) noticeTimer = setTimeout(() => notice.replaceChildren(), NOTICE_MS);
}

/** Show one message among the buttons of `box`, or with no `news` remove it. */
export function beside(box, news, tone = "bad") {
  const shown = box.querySelector(".outcome");
  if (news && shown?.textContent === news.message) return;
  shown?.remove();
  if (!news) return;
  const note = element("p", { className: `outcome note ${tone}` }, ...words(news));
  note.setAttribute("role", tone === "bad" ? "alert" : "status");
  box.append(note);
}

/** What the person sees now, which is all that the server will act on. */
export function requestOf(button) {
  const { subject, seen } = button.closest(".actions").dataset;
  const isShown = byId("actions")?.dataset.subject === subject;
  const patch = isShown ? byId("change")?.dataset.patch : undefined;
  return { subject, action: button.dataset.action, seen, patch };
}

// A project's id is that of its newest task, so the first try may have changed it.
const meaning = ({ key, project, ...rest }) => JSON.stringify(rest);

/** A request is stored until it is answered, as its draft is, so that a repeat has the same key. */
async function untilDone(path, about, request, onProgress) {
  const place = `relay.unanswered.${about}`;
  const earlier = stored(place);
  const body = earlier && meaning(earlier) === meaning(request) ? earlier : { ...request, key: newKey() };
  store(place, body);
  try {
    for (;;) {
      const answer = await post(path, body);
      if (answer.done) {
        store(place, null);
        return answer;
      }
      onProgress(answer);
    }
  } catch (refusal) {
    if (!UNANSWERED.includes(refusal.code)) store(place, null);
    throw refusal;
  }
}

/** Send a request, with its progress and any refusal shown in `box`. Returns whether it was done. */
export async function send(box, request, path = "/act", about = request.subject) {
  if (box.ariaBusy) return false;
  box.ariaBusy = "true"; // a disabled button would lose the focus
  beside(box, null);
  try {
    const answer = await untilDone(path, about, request, (news) => beside(box, news, "busy"));
    beside(box, null);
    box.closest("dialog")?.close();
    announce(answer, answer.notes.length ? "warn" : "good");
    await refresh();
    return true;
  } catch (refusal) {
    beside(box, refusal);
    if (refusal.code === "stale") await refresh();
    if (!box.offsetParent || !box.querySelector(".outcome")) announce(refusal, "bad");
    return false;
  } finally {
    box.ariaBusy = null;
  }
}

/** Open a dialog. Its text is kept as `draft` until `submit` returns true. */
export function ask(dialog, draft, submit, initial = "") {
  const form = dialog.querySelector("form");
  const { text } = form.elements;
  const box = form.querySelector(".buttons");
  beside(box, null);
  if (text) {
    text.value = stored(`relay.draft.${draft}`) ?? initial;
    text.oninput = () => store(`relay.draft.${draft}`, text.value);
  }
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (await submit(box, text?.value)) store(`relay.draft.${draft}`, null);
  };
  dialog.showModal();
}

/** Say in a dialog which work `button` acts on, and whose it is. */
export function describe(dialog, button, label = button.textContent) {
  const { subject, person: owner } = button.closest(".actions").dataset;
  dialog.querySelector("h2").textContent = `${label} · ${subject}`;
  const title = button.closest(".entry")?.querySelector("h2, h3") ?? document.querySelector("#title h1");
  dialog.querySelector(".objective").textContent = title?.textContent ?? "";
  dialog.querySelector(".owner").textContent =
    owner && owner !== person() ? `This is ${owner}'s work. What you do is recorded under your name.` : "";
}

function press(button) {
  const request = requestOf(button);
  const { asks, confirm } = button.dataset;
  if (!(asks || confirm)) return send(button.closest(".actions"), request);
  const dialog = byId(asks ? "write" : "confirm");
  describe(dialog, button);
  dialog.querySelector(".question").textContent = asks ?? confirm;
  dialog.querySelector("[type=submit]").textContent = button.textContent;
  // One draft for a subject: a steer that came too late is still there for the amendment.
  return ask(dialog, asks ? request.subject : "none", (box, text) => send(box, { ...request, text }));
}

async function newTask() {
  const dialog = byId("task");
  const { project, hold } = dialog.querySelector("form").elements;
  const { projects } = await post("/projects");
  if (!projects.length) {
    return announce({ message: "Relay knows no project of yours on this machine. Start its first task there with", command: "relay run" }, "warn");
  }
  const chosen = project.value || stored("relay.project");
  project.replaceChildren(...projects.map(({ name, root }) => new Option(`${name} (${root})`, root, false, root === chosen)));
  hold.checked = Boolean(stored("relay.hold"));
  project.onchange = hold.onchange = () => {
    store("relay.project", project.value);
    store("relay.hold", hold.checked);
  };
  return ask(dialog, "task", (box, text) => {
    const { id, root } = projects[project.selectedIndex];
    return send(box, { project: id, text, hold: hold.checked }, "/task", root);
  });
}

const report = (promise) => promise.catch((error) => announce(error, "bad"));

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  // By the second click of a double click, another card or a dialog may lie under the pointer.
  if (event.detail > 1) return event.preventDefault();
  if (button.dataset.action) press(button);
  if (button.matches("[data-close]")) button.closest("dialog").close();
  if (button.id === "new-task") report(newTask());
  if (button.id === "sign-out") report(signOut());
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  if (event.repeat && event.target.matches("button")) event.preventDefault(); // likewise a held key
  if (event.ctrlKey || event.metaKey) event.target.closest("dialog form")?.requestSubmit();
});
addEventListener("hashchange", () => location.hash.startsWith("#code=") && report(signIn()));
report(signIn());
