// Keeps the reader's place, the focus and the buttons steady while the page changes.

const SETTLE_MS = 600;
const IN_USE = "main :is(button:hover, .code:hover, :is(.code, input, textarea):focus-within)";
const settling = new WeakMap();
const top = (element) => element.getBoundingClientRect().top;

function isOnScreen(element) {
  const box = element.getBoundingClientRect();
  return box.height > 0 && box.bottom > 0 && box.top < innerHeight;
}

function* ancestry(element) {
  for (let each = element; each?.closest("main"); each = each.parentElement) yield each;
}

const isPinned = (element) => ["fixed", "sticky"].includes(getComputedStyle(element).position);

/** Return the innermost element at a height of the window, or the first below it. */
function innermost(parent, height) {
  const child = [...parent.children].find((each) => {
    const box = each.getBoundingClientRect();
    return box.height > 0 && box.bottom > height && !isPinned(each);
  });
  if (!child) return parent;
  return child.matches("details:not([open])") ? child : innermost(child, height);
}

/** Return what the reader may be looking at, likeliest first. */
function anchors() {
  const used = document.querySelectorAll(IN_USE);
  const heights = scrollY > 0 ? [0.5, 0.25, 0.75, 0] : []; // the top of a page stays in view
  const read = heights.map((part) => innermost(document.querySelector("main"), part * innerHeight));
  const scrolling = [...used].filter((each) => ![...ancestry(each)].some(isPinned));
  return [...scrolling, ...read, ...read.flatMap((each) => [...ancestry(each)])].filter(isOnScreen);
}

/** Return the focused element, and then what should get the focus if it goes. */
function focusOrder() {
  const around = [...ancestry(document.activeElement)];
  return around.flatMap((each) => [each, ...(each.matches(".entry") ? [each.nextElementSibling] : [])]);
}

function refocus(order) {
  const target = order.find((each) => each?.isConnected);
  if (!target || document.activeElement !== document.body) return;
  if (target.tabIndex < 0) target.tabIndex = -1;
  target.focus({ preventScroll: true });
}

function buttonPlaces() {
  const buttons = [...document.querySelectorAll("main button")].filter(isOnScreen);
  return new Map(buttons.map((button) => [button, button.getBoundingClientRect()]));
}

// A tap that was aimed at what stood there before must not press it.
function settle(button) {
  clearTimeout(settling.get(button));
  button.toggleAttribute("data-moved", true);
  settling.set(button, setTimeout(() => button.removeAttribute("data-moved"), SETTLE_MS));
}

/** Run `change`, which edits the page. Not every browser anchors scrolling by itself. */
export function steadily(change) {
  const [places, focus] = [buttonPlaces(), focusOrder()];
  const tops = anchors().map((anchor) => [anchor, top(anchor)]);
  change();
  const [anchor, before] = tops.find(([each]) => each.getClientRects().length) ?? [];
  const drift = anchor ? top(anchor) - before : 0;
  if (Math.abs(drift) >= 1) scrollBy({ top: drift, behavior: "instant" });
  refocus(focus);
  for (const [button, box] of buttonPlaces()) {
    const old = places.get(button);
    if (!old || Math.hypot(box.x - old.x, box.y - old.y) > 2) settle(button);
  }
}
