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
 * @param {Message} message
 * @param {Session | undefined} reader
 */
export function whyPending(message, reader) {
  if (message.state !== "stored") return "";
  if (message.recipient.kind === "person") return "";
  if (!reader || reader.activity === "stopped")
    return "it is closed, and gets this when it is back";
  if (reader.activity === "dialog") return "it waits on a dialog in its terminal";
  if (message.urgency === "low") return "quiet mail comes with its next turn";
  if (!reader.wakeable) return reader.note || "mail cannot wake it";
  return reader.activity === "busy" ? "it is working, and gets this next" : "it is on its way";
}

/**
 * @typedef {Message & {why: string, notice: string, link: string}} Shown
 * @param {Shown} message
 * @param {{unfold: () => unknown, cancel: () => unknown}} actions
 */
export function drawMessage(message, actions) {
  const [word, tone] = STATES[message.state ?? ""] ?? [message.state, "soft"];
  const pair = [message.sender.inbox ?? "", message.recipient.inbox ?? ""];
  const isPair = message.kind !== "event" && pair.every(Boolean) && pair[0] !== pair[1];
  const urgency = message.urgency ?? "";
  const cancellable = message.kind === "mail";
  const size = message.length.toLocaleString();
  // The kind decides the look, so a session that names itself "You" does not pass for the person.
  return make(
    "li",
    { className: `message from-${message.sender.kind}` },
    make(
      "p",
      { className: "meta" },
      party(message.sender),
      make("span", {}, message.kind === "ask" ? "asks" : message.kind === "event" ? "on" : "to"),
      party(message.recipient),
      urgency && tag(urgency === "low" ? "quiet" : urgency, urgency),
      make("a", { href: message.link, title: "Link to this, in its thread" }, time(message.at)),
      isPair && make("a", { href: linkTo({ between: pair }), className: "aside" }, "These two"),
      word && make("span", { className: `state ${tone}` }, word),
    ),
    make(
      "div",
      { className: "bubble" },
      message.about && make("blockquote", { dir: "auto" }, message.about),
      make("div", { className: message.folded ? "folded" : "" }, ...message.body.map(drawMarkup)),
      message.folded && button(`Show all ${size} characters`, actions.unfold, "small"),
    ),
    message.why &&
      make(
        "p",
        { className: "waiting" },
        `Pending: ${message.why}.`,
        cancellable && button("Cancel", actions.cancel, "small"),
      ),
    message.notice && make("p", { className: "notice", role: "alert" }, message.notice),
  );
}

/** @param {Party} who */
function party(who) {
  const name = make("b", {}, who.name);
  if (who.kind === "topic" && who.inbox)
    return make("a", { href: linkTo({ topic: who.inbox }) }, name);
  return who.inbox ? make("a", { href: linkTo({ between: [who.inbox] }) }, name) : name;
}
