// Signs in, then draws each state that the hub sends.

import { revealAsk, showAsks } from "./asks.js";
import { byId } from "./dom.js";
import { Unreachable, signIn, signOut, watch } from "./hub.js";
import { showMail } from "./mail.js";
import { showSessions } from "./sessions.js";

// The links that `dispatch` prints: /issues/KEY, /issues/KEY/asks/ID and /agents/ID/live.
const [, family, name = "", part, item] = location.pathname.split("/");
const issue = family === "issues" && part !== "asks" ? name : "";
let chosen = family === "agents" ? name : null;
let state = null;

function draw() {
  showSessions(state.sessions, chosen, choose);
  showMail(state, state.sessions.find((session) => session.id === chosen));
}

function choose(id) {
  chosen = id === chosen ? null : id;
  draw();
  if (chosen) byId("compose-text").focus();
}

function show(next) {
  const first = !state;
  state = next;
  showBoard(true);
  showAsks(state);
  draw();
  if (first && part === "asks") revealAsk(item);
}

function showBoard(shown) {
  for (const id of ["board", "jump", "sign-out"]) byId(id).hidden = !shown;
  byId("gate").hidden = shown;
}

function report(error) {
  const trouble = error instanceof Unreachable ? "Reconnecting…" : error?.message;
  const line = byId("connection");
  line.className = error ? "down" : "up";
  if (line.textContent !== (trouble ?? "Live")) line.textContent = trouble ?? "Live";
}

const linkCode = () => new URLSearchParams(location.hash.slice(1)).get("code");

async function run() {
  let reason = null;
  const code = linkCode();
  if (code) {
    history.replaceState(null, "", location.pathname);
    await signIn(code).catch((error) => (reason = error.message));
  }
  await watch(issue, show, report).catch((error) => (reason ??= error.message));
  showBoard(false);
  document.title = "Envoy";
  byId("connection").replaceChildren();
  byId("gate-reason").textContent = reason;
  byId("gate-code").focus();
}

byId("gate-form").onsubmit = (event) => {
  event.preventDefault();
  signIn(byId("gate-code").value).then(
    () => location.reload(),
    (error) => (byId("gate-reason").textContent = error.message),
  );
};
byId("mail-all").onclick = () => {
  if (!chosen) return location.assign("/");
  choose(null);
  byId("mail-title").focus();
};
byId("sign-out").onclick = () => signOut().then(() => location.reload());
// A link pasted into this very tab changes only the fragment, which loads nothing by itself.
addEventListener("hashchange", () => linkCode() && location.reload());
run();
