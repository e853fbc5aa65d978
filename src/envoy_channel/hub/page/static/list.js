// A list on the screen that is one stop for the Tab key, and that updates in place.

import { isCommand } from "./dom.js";

const CONTROLS = "a, button, input, textarea, pre, .table";
/** @type {Record<string, number>} */
const STEPS = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1 };

/**
 * Arrow keys move between its elements. Only the current one and its controls are reached by Tab.
 * @template {{id: string}} Item
 */
export class List {
  /** @type {Map<string, {json: string, element: HTMLElement}>} */
  #drawn = new Map();
  /** @type {HTMLElement | undefined} */
  #current;
  #parent;
  #draw;
  #startsAt;

  /**
   * @param {HTMLElement} parent
   * @param {(item: Item) => HTMLElement} draw Runs only for an item that is new or has changed.
   * @param {number} startsAt Which element is current until one is focused: 0, or -1 for the last.
   */
  constructor(parent, draw, startsAt = 0) {
    this.#parent = parent;
    this.#draw = draw;
    this.#startsAt = startsAt;
    parent.addEventListener("focusin", () => this.#makeCurrent(this.#focused()));
    parent.addEventListener("keydown", (event) => {
      if (isCommand(event) && STEPS[event.key]) {
        event.preventDefault();
        this.step(STEPS[event.key]);
      }
    });
  }

  /** @param {Item[]} items */
  show(items) {
    const before = this.#drawn;
    const focused = this.#focused();
    const focusedId = [...before].find(([, drawn]) => drawn.element === focused)?.[0];
    const control = focused && document.activeElement;
    this.#drawn = new Map(items.map((item) => [item.id, this.#redraw(item, before.get(item.id))]));
    this.#arrange([...this.#drawn.values()].map((drawn) => drawn.element));
    if (focusedId && !this.#focused()) {
      const kept = control instanceof HTMLElement && control.isConnected;
      (kept ? control : (this.element(focusedId) ?? this.#first()))?.focus({ preventScroll: true });
    }
    this.#makeCurrent(this.#current?.isConnected ? this.#current : this.#first());
  }

  /** @param {string} id */
  element(id) {
    return this.#drawn.get(id)?.element;
  }

  focus() {
    this.#current?.focus();
  }

  /** @param {number} by */
  step(by) {
    const elements = this.#elements();
    if (this.#current) elements[elements.indexOf(this.#current) + by]?.focus();
  }

  /**
   * @param {Item} item
   * @param {{json: string, element: HTMLElement} | undefined} drawn
   */
  #redraw(item, drawn) {
    const json = JSON.stringify(item);
    if (drawn?.json === json) return drawn;
    const element = this.#draw(item);
    setReachable(element, element === this.#current);
    return { json, element };
  }

  /** @param {HTMLElement[]} elements */
  #arrange(elements) {
    const wanted = new Set(elements);
    for (const child of [...this.#parent.children]) {
      if (!wanted.has(/** @type {HTMLElement} */ (child))) child.remove();
    }
    let next = this.#parent.firstChild;
    for (const element of elements) {
      if (element === next) next = next.nextSibling;
      else this.#parent.insertBefore(element, next);
    }
  }

  /** Headings are in the list, and take no focus. */
  #elements() {
    const elements = [...this.#drawn.values()].map((drawn) => drawn.element);
    return elements.filter((element) => !(element instanceof HTMLHeadingElement));
  }

  #first() {
    return this.#elements().at(this.#startsAt);
  }

  #focused() {
    return this.#elements().find((element) => element.contains(document.activeElement));
  }

  /** @param {HTMLElement | undefined} element */
  #makeCurrent(element) {
    if (element === this.#current) return;
    if (this.#current) setReachable(this.#current, false);
    if (element) setReachable(element, true);
    this.#current = element;
  }
}

/**
 * @param {HTMLElement} element
 * @param {boolean} reachable
 */
function setReachable(element, reachable) {
  if (element instanceof HTMLHeadingElement) return;
  for (const each of [element, ...element.querySelectorAll(CONTROLS)]) {
    each.setAttribute("tabindex", reachable ? "0" : "-1");
  }
}
