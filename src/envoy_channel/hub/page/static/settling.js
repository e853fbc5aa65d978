// A click that was aimed at one question must not land on another that has just moved there.

const SETTLE_MS = 500;
/** @type {WeakMap<Element, number>} */
const timers = new WeakMap();

/**
 * Make `change` to the screen. Each card's `.controls` that it adds or moves then ignore the
 * pointer for a moment.
 * @param {() => unknown} change
 */
export function settleAfter(change) {
  const before = places();
  change();
  for (const [controls, place] of places()) {
    if (before.get(controls) === place) continue;
    controls.ariaDisabled = "true";
    clearTimeout(timers.get(controls));
    timers.set(
      controls,
      setTimeout(() => controls.removeAttribute("aria-disabled"), SETTLE_MS),
    );
  }
}

/**
 * The handler of a button among `.controls`. Keys go to whatever has the focus, wherever it moves,
 * so only the pointer is held back.
 * @param {HTMLElement} errorLine
 * @param {() => unknown} action
 */
export function aimed(errorLine, action) {
  return (/** @type {MouseEvent} */ event) => {
    const moved = event.target instanceof Element && event.target.closest("[aria-disabled]");
    if (event.detail && moved) {
      errorLine.textContent = "This card had just moved, so nothing was sent. Click again.";
    } else {
      action();
    }
  };
}

function places() {
  const all = [...document.querySelectorAll(".controls")];
  return new Map(all.map((controls) => [controls, place(controls)]));
}

/** @param {Element} element */
function place(element) {
  const { left, top } = element.getBoundingClientRect();
  return `${left} ${top}`;
}
