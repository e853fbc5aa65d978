// One message of a conversation.

import { linkTo } from "./address.js";
import { button, make, tag, time } from "./dom.js";
import { drawMarkup } from "./markup.js";

/** @type {Record<string, [string, string]>} */
const STATES = {
  stored: ["Pending", "warn"],
  cut: ["Read in part", "warn"],
  delivered: ["Delivered", "good"],
  cancelled: ["Cancelled", "soft"],
  expired: ["Expired unread", "bad"],
  refused: ["Refused by the seat", "bad"],
  lost: ["Lost from the store", "bad"],
  open: ["Waits for you", "warn"],
  answered: ["Answered", "good"],
  resolved: ["Closed", "soft"],
};

/**
 * @param {Letter} letter
 * @param {Session | undefined} reader
 */
export function whyPending(letter, reader) {
  if (letter.state !== "stored") return "";
  if (letter.recipient.kind === "person") return "";
  if (!reader || reader.activity === "stopped")
    return "it is closed, and gets this when it is back";
  if (reader.activity === "dialog") return "it waits on a dialog in its terminal";
  if (letter.urgency === "low") return "quiet mail comes with its next turn";
  if (!reader.wakeable) return reader.note || "mail cannot wake it";
  return reader.activity === "busy" ? "it is working, and gets this next" : "it is on its way";
}

/**
 * @typedef {Letter & {why: string, notice: string, link: string}} Shown
 * @param {Shown} letter
 * @param {{unfold: () => unknown, cancel: () => unknown}} actions
 */
export function drawLetter(letter, actions) {
  const [word, tone] = STATES[letter.state ?? ""] ?? [letter.state, "soft"];
  const pair = [letter.sender.inbox ?? "", letter.recipient.inbox ?? ""];
  const isPair = letter.kind !== "event" && pair.every(Boolean) && pair[0] !== pair[1];
  const urgency = letter.urgency ?? "";
  const cancellable = letter.kind === "mail";
  const size = letter.length.toLocaleString();
  // The kind decides the look, so a session that names itself "You" does not pass for the person.
  return make(
    "li",
    { className: `letter from-${letter.sender.kind}` },
    make(
      "p",
      { className: "meta" },
      party(letter.sender),
      make("span", {}, letter.kind === "ask" ? "asks" : letter.kind === "event" ? "on" : "to"),
      party(letter.recipient),
      urgency && tag(urgency === "low" ? "quiet" : urgency, urgency),
      make("a", { href: letter.link, title: "Link to this, in its thread" }, time(letter.at)),
      isPair && make("a", { href: linkTo({ between: pair }), className: "aside" }, "These two"),
      word && make("span", { className: `state ${tone}` }, word),
    ),
    make(
      "div",
      { className: "bubble" },
      letter.about && make("blockquote", { dir: "auto" }, letter.about),
      make("div", { className: letter.folded ? "folded" : "" }, ...letter.body.map(drawMarkup)),
      letter.folded && button(`Show all ${size} characters`, actions.unfold, "small"),
    ),
    letter.why &&
      make(
        "p",
        { className: "waiting" },
        `Pending: ${letter.why}.`,
        cancellable && button("Cancel", actions.cancel, "small"),
      ),
    letter.notice && make("p", { className: "notice", role: "alert" }, letter.notice),
  );
}

/** @param {Party} who */
function party(who) {
  const name = make("b", {}, who.name);
  if (who.kind === "topic" && who.inbox)
    return make("a", { href: linkTo({ topic: who.inbox }) }, name);
  return who.inbox ? make("a", { href: linkTo({ between: [who.inbox] }) }, name) : name;
}
