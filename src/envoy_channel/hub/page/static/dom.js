// Building elements. Strings become text nodes and are never parsed.

/** @typedef {Node | string | false | null | undefined | 0} Child */

/**
 * The element of index.html with that id.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} id
 */
export function find(tag, id) {
  return /** @type {HTMLElementTagNameMap[Tag]} */ (document.querySelector(`${tag}#${id}`));
}

/**
 * `make("p", {className: "hint"}, "text", child)`. Empty children are left out.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {NoInfer<Partial<HTMLElementTagNameMap[Tag]>>} properties
 * @param {Child[]} children
 * @returns {NoInfer<HTMLElementTagNameMap[Tag]>}
 */
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  fill(element, ...children);
  return element;
}

/**
 * @param {HTMLElement} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren(.../** @type {(Node | string)[]} */ (children.filter(Boolean)));
}

/**
 * @param {string} text
 * @param {(event: MouseEvent) => unknown} onclick
 */
export function button(text, onclick, className = "") {
  return make("button", { type: "button", className, onclick }, text);
}

/** @param {string} text */
export function tag(text, tone = "") {
  return make("span", { className: `tag ${tone}` }, text);
}

/** @param {number} at */
function age(at) {
  const minutes = Math.floor((Date.now() - at) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  if (minutes < 2880) return `${Math.floor(minutes / 60)} h ago`;
  return `${Math.floor(minutes / 1440)} d ago`;
}

const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** @param {number} at */
export function time(at) {
  return make("time", { title: dates.format(at), dateTime: new Date(at).toISOString() }, age(at));
}

setInterval(() => {
  for (const element of document.querySelectorAll("time")) {
    element.textContent = age(Date.parse(element.dateTime));
  }
}, 20_000);

/**
 * Enter sends, and Shift+Enter starts a new line.
 * @param {HTMLTextAreaElement} textarea
 * @param {() => unknown} send
 */
export function sendOnEnter(textarea, send) {
  textarea.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
      event.preventDefault();
      send();
    }
  });
}

/**
 * Whether a key is meant as a command: it has no modifier, and nothing is being typed.
 * @param {KeyboardEvent} event
 */
export function isCommand(event) {
  const typing = "textarea, select, input:not([type=checkbox])";
  const inField = event.target instanceof Element && event.target.matches(typing);
  return !(inField || event.ctrlKey || event.metaKey || event.altKey);
}

/**
 * Call `run` once typing in `input` pauses.
 * @param {HTMLInputElement} input
 * @param {() => unknown} run
 */
export function afterTyping(input, run) {
  let timer = 0;
  input.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(run, 150);
  });
}

/**
 * Press `more` whenever scrolling brings it near.
 * @param {HTMLButtonElement} more
 * @param {HTMLElement} scroller
 */
export function pressWhenNear(more, scroller) {
  const observer = new IntersectionObserver(
    (entries) => entries.some((entry) => entry.isIntersecting) && more.click(),
    { root: scroller, rootMargin: "200px" },
  );
  observer.observe(more);
}

/**
 * Say something to a screen reader.
 * @param {string} text
 */
export function announce(text) {
  find("p", "news").textContent = text;
}

/** @param {unknown} error */
export function explain(error) {
  return error instanceof Error ? error.message : String(error);
}
