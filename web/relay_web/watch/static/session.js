// The person's token. It is kept in the origin's storage and sent in a header: a cookie would also
// go to every other port of localhost, and with requests that other sites start.
const TOKEN = "relay.token";
const PERSON = "relay.person";
const ROUTES = new URL("../actions", import.meta.url).pathname;
const root = document.documentElement;

export class Refusal extends Error {
  constructor({ error, message, command }) {
    super(message ?? "That no longer exists.");
    Object.assign(this, { code: error, command });
  }
}

export function stored(key) {
  try {
    return JSON.parse(localStorage.getItem(key));
  } catch {
    return null; // storage is turned off, or something else wrote this
  }
}

export function store(key, value) {
  if (value) localStorage.setItem(key, JSON.stringify(value));
  else localStorage.removeItem(key);
}

export const person = () => stored(TOKEN) && stored(PERSON);

function show() {
  root.toggleAttribute("data-token", Boolean(person()));
  document.getElementById("person").textContent = person() ?? "";
}

function remember(token, name) {
  store(PERSON, name);
  store(TOKEN, token);
  show();
}

/** Returns the answer's JSON. Throws a Refusal, whose code is "no_answer" if Relay gave none. */
export async function post(path, body = {}) {
  const token = stored(TOKEN);
  let response, answer;
  try {
    response = await fetch(location.origin + ROUTES + path, {
      method: "POST",
      headers: { "Content-Type": "application/json", "Relay-Token": token ?? "" },
      body: JSON.stringify(body),
      redirect: "error",
      signal: AbortSignal.timeout(30000),
    });
    answer = await response.json();
  } catch {
    throw new Refusal({ error: "no_answer", message: "Relay did not answer. Try again: nothing is done twice." });
  }
  if (answer.error === "invalid_token" && token === stored(TOKEN)) remember(null, null);
  if (!response.ok) throw new Refusal(answer);
  return answer;
}

/** Exchange the code of a link for a token, or else check that the stored token still works. */
export async function signIn() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (code) history.replaceState(null, "", location.href.split("#")[0]);
  show();
  if (code) {
    store(PERSON, stored(PERSON) ?? " "); // fails before the code is spent, if nothing can be stored
    const answer = await post("/sign-in", { code });
    remember(answer.token, answer.person);
  } else if (stored(TOKEN)) {
    await post("/session").catch((refusal) => {
      if (refusal.code === "invalid_token") throw refusal; // the page shows an outage by itself
    });
  }
}

export async function signOut() {
  try {
    await post("/sign-out");
  } finally {
    remember(null, null);
  }
}

addEventListener("storage", show);
