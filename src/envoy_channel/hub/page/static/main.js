// Signs in, and keeps the lists in step with the address bar and the hub.

import { currentView, linkTo, onViewChange } from "./address.js";
import { Asks } from "./asks.js";
import { Composer } from "./composer.js";
import { Conversation } from "./conversation.js";
import { explain, find, isCommand } from "./dom.js";
import * as frame from "./frame.js";
import { onKeyChange, signIn, signOut, Watch } from "./hub.js";
import { Prompts } from "./prompts.js";
import { Sessions } from "./sessions.js";

let view = currentView();
/** What the lists were last brought up to; null until they have been loaded. @type {News | null} */
let shown = null;

const sessions = new Sessions();
const conversation = new Conversation(view, (inbox) => sessions.at(inbox));
const composer = new Composer(sessions);
const asks = new Asks(view, showWhetherAsks);
const prompts = new Prompts(showWhetherAsks);
/** @type {Watch<News>} */
const news = new Watch("news");

function showWhetherAsks() {
  frame.showWhetherAsks(!(asks.isEmpty && prompts.isEmpty));
}

/** @param {News} next */
async function showNews(next) {
  frame.showGate(null);
  frame.showWaiting(next);
  prompts.show(next.prompts);
  if (shown) {
    const asksChanged = next.asks !== shown.asks;
    const mailChanged = view.issue || view.direct ? asksChanged : next.mail !== shown.mail;
    await Promise.all([asksChanged && asks.update(), mailChanged && conversation.update()]);
  } else {
    const forAsks = view.ask || (next.waiting_asks + next.prompts.length && linkTo(view) === "/");
    frame.showPane(forAsks && matchMedia("(max-width: 959px)").matches ? "asks" : "mail");
    await Promise.all([asks.open(view), conversation.open(view)]);
  }
  shown = next;
  composer.follow(view, conversation.messages);
}

/** @param {SessionPage} page */
function showSessions(page) {
  sessions.show(page);
  if (!shown) return;
  conversation.draw();
  composer.follow(view, conversation.messages);
}

/** @param {boolean} moved Whether the person went somewhere, and did not just change a filter. */
async function showView(moved) {
  const before = view;
  view = currentView();
  markPlace();
  if (moved) frame.showPane(view.ask ? "asks" : "mail");
  if (!view.thread) composer.follow(view, []);
  if (moved && view.between.length && matchMedia("(pointer: fine)").matches) composer.focus();
  const asksChange = view.ask || view.issue !== before.issue;
  try {
    await Promise.all([conversation.open(view), asksChange && asks.open(view)]);
    composer.follow(view, conversation.messages);
  } catch (error) {
    shown = null; // So that they are loaded once the hub is back.
    frame.showConnection(error);
    news.refresh();
  }
}

function markPlace() {
  sessions.choose(view.between.filter((address) => address.split(":")[0] !== "person"));
  const here = linkTo({ ...view, words: "", pending: false });
  for (const link of find("nav", "places").querySelectorAll("a")) {
    link.ariaCurrent = link.getAttribute("href") === here ? "page" : null;
  }
}

/** @param {import("./frame.js").Pane} pane */
function goTo(pane) {
  frame.showPane(pane);
  conversation.draw();
  ({ asks: prompts.isEmpty ? asks : prompts, sessions, mail: conversation })[pane].focus();
}

/** @type {Record<string, () => unknown>} */
const KEYS = {
  a: () => goTo("asks"),
  s: () => goTo("sessions"),
  m: () => goTo("mail"),
  c: () => {
    frame.showPane("mail");
    composer.focus();
  },
  "/": () => {
    frame.showPane("mail");
    find("input", "mail-search").focus();
  },
};

const linkCode = () => new URLSearchParams(location.hash.slice(1)).get("code");

let reloading = false;

/** Only once: Chromium can crash a tab that reloads while it is reloading. */
function reload() {
  if (!reloading) location.reload();
  reloading = true;
}

async function run() {
  let refusal = "";
  const code = linkCode();
  if (code) {
    history.replaceState(null, "", location.pathname + location.search);
    refusal = await signIn(code).then(() => "", explain);
  }
  markPlace();
  const watching = [
    news.run(showNews, frame.showConnection),
    sessions.watch.run(showSessions, () => {}),
  ];
  const ending = await Promise.all(watching).then(() => "", explain);
  frame.showGate(refusal || ending);
}

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.defaultPrevented && event.target instanceof HTMLElement) {
    if (!event.target.closest(".ask")) event.target.blur();
  } else if (isCommand(event) && KEYS[event.key] && shown) {
    event.preventDefault();
    KEYS[event.key]();
  }
});
find("form", "gate-form").onsubmit = (event) => {
  event.preventDefault();
  signIn(find("input", "gate-code").value).then(reload, (error) => frame.showGate(explain(error)));
};
find("button", "sign-out").onclick = () => signOut().then(reload, frame.showConnection);
// A link pasted into this very tab changes only the fragment, which loads nothing by itself.
addEventListener("hashchange", () => linkCode() && reload());
onKeyChange(reload);
onViewChange(showView);
frame.wireFrame(goTo);
run();
