// Applies to the page only what the server changed between two answers. So whatever the reader or
// another script did to it stays: scrolling, focus, typed text, open details and added nodes.

// For each node as it was served, the node that stands for it on the page.
const shownAs = new WeakMap();
const isElement = (node) => node.nodeType === Node.ELEMENT_NODE;

function pair(served, shown) {
  shownAs.set(served, shown);
  for (let a = served.firstChild, b = shown.firstChild; a; a = a.nextSibling, b = b.nextSibling) {
    pair(a, b);
  }
}

/** Return a copy of an element that no script has changed yet, for `patch` to compare with. */
export function remember(shown) {
  const served = shown.cloneNode(true);
  pair(served, shown);
  return served;
}

function render(served) {
  const shown = document.importNode(served, true);
  pair(served, shown);
  return shown;
}

// A control is named by what it does, so one that would do something else is another node.
function key(node) {
  if (!isElement(node)) return node.nodeName;
  const names = ["id", "data-key", "name", "action", "formaction"].map((n) => node.getAttribute(n));
  if (node.matches("button")) names.push(node.value, node.textContent.trim());
  return JSON.stringify([node.nodeName, names.some(Boolean) ? names : node.classList[0]]);
}

/** Return the old node that each fresh one continues: an equal one, or the next with its key. */
function match(olds, freshes) {
  const matches = new Map();
  const free = new Set(olds);
  for (const name of [(node) => node.outerHTML, key]) {
    const waiting = new Map();
    for (const old of [...free].reverse()) {
      const itsName = name(old);
      if (itsName) (waiting.get(itsName) ?? waiting.set(itsName, []).get(itsName)).push(old);
    }
    for (const fresh of freshes.filter((node) => !matches.has(node))) {
      const old = waiting.get(name(fresh))?.pop();
      if (free.delete(old)) matches.set(fresh, old);
    }
  }
  return [matches, free];
}

function hasUnsentText(element) {
  const isTyped = (each) => /^text/.test(each.type) && each.value !== each.defaultValue;
  const fields = [element, ...element.querySelectorAll("textarea, input, [data-keep]")];
  return fields.some((each) => each.hasAttribute("data-keep") || isTyped(each));
}

function drop(shown) {
  if (!isElement(shown) || !hasUnsentText(shown)) return shown.remove();
  const note = document.getElementById("gone-note").content.firstElementChild.cloneNode(true);
  note.querySelector("button").addEventListener("click", () => [note, shown].forEach((n) => n.remove()));
  shown.toggleAttribute("data-gone", true);
  shown.before(note);
}

function move(shown, parent, next) {
  const inside = isElement(shown) ? [shown, ...shown.querySelectorAll("*")] : [];
  const offsets = inside.map((each) => [each, each.scrollLeft, each.scrollTop]);
  parent.insertBefore(shown, next);
  for (const [each, left, top] of offsets) if (left || top) each.scrollTo(left, top);
}

function patchChildren(served, fresh, parent) {
  const [olds, freshes] = [[...served.childNodes], [...fresh.childNodes]];
  const [matches, dropped] = match(olds, freshes);
  const places = new Map(olds.map((old, place) => [old, place]));
  for (const old of dropped) drop(shownAs.get(old));
  let [next, nextPlace] = [null, Infinity];
  for (const child of freshes.toReversed()) {
    const old = matches.get(child);
    if (!old) {
      next = parent.insertBefore(render(child), next);
      continue;
    }
    const shown = patch(old, child);
    if (shown.parentNode !== parent) continue; // another script took it
    if (isElement(shown) && places.get(old) < nextPlace) nextPlace = places.get(old);
    else if (shown.nextSibling !== next) move(shown, parent, next);
    next = shown;
  }
}

function patchAttributes(served, fresh, shown) {
  for (const name of new Set([...served.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === served.getAttribute(name)) continue;
    if (name === "class") {
      shown.classList.remove(...served.classList);
      shown.classList.add(...fresh.classList);
    } else if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
}

function inherit(served, fresh) {
  shownAs.set(fresh, shownAs.get(served));
  for (let a = served.firstChild, b = fresh.firstChild; a; a = a.nextSibling, b = b.nextSibling) {
    inherit(a, b);
  }
}

/** Change the page from `served` to `fresh`, which the next patch starts from. Returns the node. */
export function patch(served, fresh) {
  const shown = shownAs.get(served);
  if (served.isEqualNode(fresh)) inherit(served, fresh);
  else if (isElement(fresh)) {
    patchAttributes(served, fresh, shown);
    patchChildren(served, fresh, shown);
  } else shown.data = fresh.data;
  shownAs.set(fresh, shown);
  return shown;
}

/** As `patch`, but keep nothing of what the element held. */
export function replace(served, fresh) {
  served.replaceChildren();
  shownAs.get(served).replaceChildren();
  patch(served, fresh);
}
