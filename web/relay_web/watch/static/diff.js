// Loads the parts of a change in place. Without it, each link leads to that part's own page.

async function fetchPart(link) {
  // Built from parts, since fetch refuses an address that has a password in it.
  const response = await fetch(location.origin + link.pathname, { signal: AbortSignal.timeout(60000) });
  if (response.status === 404) throw new Error("This change is no longer kept.");
  if (!response.ok) throw new Error(`Relay answered ${response.status}. Try again.`);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  return [...page.getElementById("part").children];
}

async function load(link) {
  const row = link.parentElement;
  if (row.ariaBusy) return;
  row.ariaBusy = "true";
  row.querySelector("[role=alert]")?.remove();
  try {
    const nodes = await fetchPart(link);
    const hadFocus = document.activeElement === link;
    row.replaceWith(...nodes);
    if (hadFocus) nodes[0].focus({ preventScroll: true });
  } catch (error) {
    const text = error.name === "Error" ? error.message : "Relay did not answer. Try again.";
    row.append(Object.assign(document.createElement("b"), { role: "alert", className: "bad", textContent: text }));
    row.ariaBusy = null;
  }
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-part]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  load(link);
});

// Opening a file loads its first part. The event does not bubble.
document.addEventListener("toggle", ({ target }) => {
  const link = target.open && target.querySelector(":scope > summary + p > a[data-part]");
  if (link) load(link);
}, true);
