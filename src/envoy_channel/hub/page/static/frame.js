// What surrounds the lists: the tab's title, notifications, the connection, and which pane shows.

import { explain, fill, find, make } from "./dom.js";
import { Unreachable } from "./hub.js";

/** @typedef {"asks" | "sessions" | "mail"} Pane */

const board = find("main", "board");
const notify = find("button", "notify");
const switches = /** @type {const} */ (["asks", "sessions", "mail"]).map((pane) => ({
  pane,
  element: find("button", `show-${pane}`),
}));
/** @type {number | null} */
let waitingBefore = null;

/** @param {News} news */
export function showWaiting({ waiting_asks, prompts, unread }) {
  const questions = waiting_asks + prompts.length;
  const waiting = questions + unread;
  document.title = waiting ? `(${waiting}) Envoy` : "Envoy";
  find("span", "asks-count").textContent = String(questions || "");
  find("span", "unread-count").textContent = String(unread || "");
  const allowed = "Notification" in window && Notification.permission === "granted";
  if (allowed && waitingBefore !== null && waiting > waitingBefore && !document.hasFocus()) {
    // Only a number, since it may show on a locked screen.
    const body = `${waiting} waiting for you`;
    new Notification("Envoy", { body, tag: "envoy" }).onclick = () => window.focus();
  }
  waitingBefore = waiting;
}

/** @param {unknown} error */
export function showConnection(error) {
  const line = find("p", "connection");
  const word = error ? "Not connected" : "Live";
  if (line.textContent === word) return;
  line.textContent = word;
  line.className = error ? "down" : "up";
  const banner = find("p", "outage");
  banner.hidden = !error;
  fill(
    banner,
    error instanceof Unreachable ? "The hub is not answering. " : `${explain(error)} `,
    "If it is stopped, run ",
    make("code", {}, "claude-envoy hub start"),
    " on its machine. This page then reconnects, and keeps what you typed.",
  );
}

/**
 * A phone shows one pane. A wider screen shows all, but no asks unless there are some or the
 * person went to them.
 * @param {Pane} pane
 */
export function showPane(pane) {
  board.dataset.pane = pane;
  for (const each of switches) each.element.ariaPressed = String(each.pane === pane);
}

/** @param {boolean} some */
export function showWhetherAsks(some) {
  board.classList.toggle("has-asks", some);
  find("p", "asks-empty").hidden = some;
}

/** @param {(pane: Pane) => unknown} go */
export function wireFrame(go) {
  for (const { pane, element } of switches) {
    const closes = () => pane === "asks" && board.dataset.pane === pane;
    element.onclick = () => go(closes() ? "mail" : pane);
  }
  notify.hidden = !("Notification" in window) || Notification.permission !== "default";
  notify.onclick = async () => {
    notify.hidden = (await Notification.requestPermission()) !== "default";
  };
}

/** @param {string | null} reason Why the browser must sign in; null if it is signed in. */
export function showGate(reason) {
  const signedIn = reason === null;
  board.hidden = !signedIn;
  find("nav", "panes").hidden = !signedIn;
  find("div", "account").hidden = !signedIn;
  find("section", "gate").hidden = signedIn;
  if (signedIn) return;
  document.title = "Envoy";
  find("p", "outage").hidden = true;
  find("p", "connection").replaceChildren();
  find("p", "gate-reason").textContent = reason;
  find("input", "gate-code").focus();
}
