// The messages, with their receipts, and the box for writing to a session.

import { announce, byId, make, sendOnEnter, showList, time } from "./dom.js";
import { write } from "./hub.js";

const RECEIPTS = {
  stored: ["Pending", "Stored; the session has not taken it yet"],
  delivered: ["Delivered", "The session took it"],
  refused: ["Refused", "The seat did not run it"],
  expired: ["Expired", "The session never took it"],
  failed: ["Failed", "It could not be sent"],
};
const text = byId("compose-text");
const drafts = new Map();
let recipient = null;
let sending = false;

/** All mail, or only that of `session`. */
export function showMail({ mail, issue }, session) {
  const scroller = byId("mail-scroll");
  const id = session?.id ?? null;
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  const entries = mail.filter((entry) =>
    session ? [entry.from.id, entry.to.id].includes(id) : !issue || entry.issue_key === issue.key,
  );
  showList(byId("mail"), entries, letter);
  const status = issue?.status.replace("_", " ");
  byId("mail-title").textContent =
    session?.name ?? (issue ? `${issue.key} (${status}): ${issue.title}` : "All mail");
  byId("mail-empty").hidden = entries.length > 0;
  byId("mail-all").hidden = !session && !issue;
  byId("compose").hidden = !session;
  byId("compose-hint").hidden = Boolean(session);
  if (session) {
    const stopped = session.activity === "stopped";
    text.ariaLabel = `Message to ${session.name}`;
    text.placeholder = stopped ? "It gets this when it is back" : "Write to this session";
  }
  if (atEnd || id !== recipient) scroller.scrollTop = scroller.scrollHeight;
  if (id !== recipient) {
    drafts.set(recipient, text.value);
    text.value = drafts.get(id) ?? "";
    byId("compose-error").textContent = "";
    recipient = id;
  }
}

function letter(entry) {
  const [word, meaning] = RECEIPTS[entry.receipt] ?? [];
  // The kind decides the look, so a session that names itself "You" does not pass for the person.
  return make(`li.letter.from-${entry.from.kind}`, {},
    make("p.meta", {},
      make("b", { title: entry.from.id ?? "" }, entry.from.name),
      make("span", {}, entry.to.kind === "issue" ? "on" : "to"),
      make("b.to", { title: entry.to.id ?? "" }, entry.to.name),
      time(entry.at),
      word && make(`span.receipt.${entry.receipt}`, { title: meaning }, word),
    ),
    make("div.bubble", {},
      entry.about && make("blockquote", { dir: "auto" }, entry.about),
      make("p", { dir: "auto" }, entry.text),
    ),
  );
}

sendOnEnter(text);
byId("compose").onsubmit = async (event) => {
  event.preventDefault();
  const [to, body] = [recipient, text.value];
  if (sending || !body.trim()) return;
  sending = true;
  byId("compose-error").textContent = "";
  try {
    await write(`agents/${encodeURIComponent(to)}/messages`, { body, delivery: "aside" });
    drafts.delete(to);
    if (to === recipient && text.value.startsWith(body)) text.value = text.value.slice(body.length);
    announce("Sent.");
  } catch (failure) {
    byId("compose-error").textContent = failure.message;
  }
  sending = false;
};
