// The box for writing to one session, to several, or to all that are running.

import { announce, explain, fill, find, make, sendOnEnter } from "./dom.js";
import { loadDraft, saveDraft, unsent } from "./drafts.js";
import { write } from "./hub.js";

const EVERYONE = "all";

const text = find("textarea", "compose-text");
const urgency = find("select", "compose-urgency");
const picker = find("details", "compose-to");
const errorLine = find("p", "compose-error");
const resultLine = find("p", "compose-result");

export class Composer {
  /** The name of the draft in the box. */
  #draft = "";
  /** Addresses. @type {string[]} */
  #recipients = [];
  #replyingTo = "";
  /** Names of drafts that are on their way. @type {Set<string>} */
  #sending = new Set();
  /** Why a draft was not sent, by its name. @type {Map<string, string>} */
  #failures = new Map();
  #sessions;

  /** @param {import("./sessions.js").Sessions} sessions */
  constructor(sessions) {
    this.#sessions = sessions;
    sendOnEnter(text, () => this.#send());
    text.oninput = () => this.#save();
    picker.ontoggle = () => picker.open && this.#drawChoices();
    text.onfocus = () => picker.removeAttribute("open");
    find("form", "compose").onsubmit = (event) => {
      event.preventDefault();
      this.#send();
    };
  }

  /**
   * Address the box to whom the view is about, and bring back the draft for them.
   * @param {View} view
   * @param {Message[]} messages
   */
  follow(view, messages) {
    if (view.thread && !messages.length) return;
    const last = view.thread ? messages.findLast((each) => each.kind === "mail") : undefined;
    const parties = last ? [last.sender, last.recipient].filter((p) => p.kind === "session") : [];
    const addresses = (last ? parties.map((party) => party.inbox ?? "") : view.between).filter(
      (address) => address.split(":")[0] !== "person",
    );
    this.#replyingTo = last?.id ?? "";
    const name = view.thread ? `thread ${messages[0]?.thread}` : this.#draftFor(addresses);
    if (name !== this.#draft) {
      const draft = loadDraft(name);
      this.#draft = name;
      this.#recipients = draft?.selected ?? addresses;
      text.value = draft?.text ?? "";
      errorLine.textContent = this.#failures.get(name) ?? "";
      resultLine.textContent = "";
    }
    this.#drawRecipients();
  }

  focus() {
    text.focus();
  }

  /**
   * A session's id changes with /clear, and its draft may be under an earlier one.
   * @param {string[]} addresses
   */
  #draftFor(addresses) {
    const inboxes = addresses.length === 1 ? this.#sessions.at(addresses[0])?.inboxes : undefined;
    const names = (inboxes ?? []).map((inbox) => `to ${inbox}`);
    return names.find(loadDraft) ?? `to ${addresses.join(" ")}`;
  }

  #save() {
    const selected = text.value ? this.#recipients : [];
    saveDraft(this.#draft, { text: text.value, selected });
  }

  #drawRecipients() {
    const names = this.#recipients.map((address) =>
      address === EVERYONE ? "everyone running" : (this.#sessions.at(address)?.name ?? address),
    );
    find("summary", "compose-summary").textContent = `To: ${names.join(", ") || "choose…"}`;
    text.ariaLabel = names.length ? `Message to ${names.join(", ")}` : "Message";
  }

  #drawChoices() {
    const chosen = this.#recipients.map(
      (address) => this.#sessions.at(address)?.address ?? address,
    );
    /** @type {(value: string, name: string, place?: string) => HTMLElement} */
    const choice = (value, name, place) =>
      make(
        "label",
        {},
        make("input", { type: "checkbox", value, checked: chosen.includes(value) }),
        make("b", {}, name),
        make("small", {}, place),
      );
    const choices = find("div", "compose-choices");
    fill(
      choices,
      choice(EVERYONE, "Everyone running"),
      ...this.#sessions.all.map((session) =>
        choice(session.address, session.name, session.project),
      ),
    );
    choices.onchange = () => {
      const boxes = [...choices.querySelectorAll("input")];
      this.#recipients = boxes.filter((box) => box.checked).map((box) => box.value);
      this.#save();
      this.#drawRecipients();
    };
  }

  async #send() {
    const name = this.#draft;
    const message = text.value;
    if (!message.trim()) return;
    if (this.#sending.has(name)) {
      resultLine.textContent = "Still sending the message before this one…";
      return;
    }
    if (!this.#recipients.length) {
      errorLine.textContent = "Choose who gets it first.";
      picker.open = true;
      return;
    }
    picker.open = false;
    this.#sending.add(name);
    errorLine.textContent = "";
    resultLine.textContent = "Sending…";
    const request = { to: this.#recipients, message, urgency: urgency.value };
    let result = "";
    let failure = "";
    try {
      const { sent } = await write("send", { ...request, in_reply_to: this.#replyingTo });
      result = describe(sent);
      const left = unsent(loadDraft(name)?.text ?? "", message);
      saveDraft(name, { text: left, selected: left ? request.to : [] });
      if (name === this.#draft) text.value = left;
    } catch (error) {
      failure = `Not sent. ${explain(error)}`;
    }
    this.#sending.delete(name);
    this.#failures.set(name, failure);
    announce(result || failure);
    if (name === this.#draft) {
      resultLine.textContent = result;
      errorLine.textContent = failure;
    }
  }
}

/** @param {{name: string, outcome: string}[]} sent */
function describe(sent) {
  const each = sent.map(({ name, outcome }) => `${name} (${outcome})`);
  return sent.length > 5 ? `Sent to ${sent.length} sessions.` : `Sent to ${each.join(", ")}.`;
}
