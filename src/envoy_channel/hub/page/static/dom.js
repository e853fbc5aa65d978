// Building and updating elements. Strings become text nodes and are never parsed.

export const byId = (id) => document.getElementById(id);

/** `make("p.hint", {title: "…"}, "text", child)`. Empty children are left out. */
export function make(name, properties = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...children.filter(Boolean));
  return element;
}

const drawn = new WeakMap();

/**
 * Make `parent` show `items`, each of which has an `id`. `draw(item, old)` runs only for an item
 * that is new or has changed, so the others keep their focus, selection and typed text.
 */
export function showList(parent, items, draw) {
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  const old = new Map([...parent.children].map((child) => [drawn.get(child).id, child]));
  const elements = items.map((item) => {
    const previous = old.get(item.id);
    const json = JSON.stringify(item);
    if (previous && drawn.get(previous).json === json) return previous;
    const element = draw(item, previous);
    drawn.set(element, { id: item.id, json });
    return element;
  });
  const wanted = new Set(elements);
  for (const child of old.values()) if (!wanted.has(child)) child.remove();
  let next = parent.firstChild;
  for (const element of elements) {
    if (element === next) next = next.nextSibling;
    else parent.insertBefore(element, next);
  }
  if (focused && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

function age(at) {
  const minutes = Math.floor((Date.now() - at) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 2880 ? `${Math.floor(minutes / 60)} h ago` : `${Math.floor(minutes / 1440)} d ago`;
}

export function time(at) {
  const element = make("time", { title: new Date(at).toLocaleString() }, age(at));
  element.dataset.at = at;
  return element;
}

setInterval(() => {
  for (const element of document.querySelectorAll("time")) {
    element.textContent = age(Number(element.dataset.at));
  }
}, 20_000);

/** Enter sends, and Shift+Enter starts a new line. */
export function sendOnEnter(textarea) {
  textarea.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
      event.preventDefault();
      textarea.form.requestSubmit();
    }
  });
}

/** Say something to a screen reader. */
export function announce(text) {
  byId("news").textContent = text;
}
