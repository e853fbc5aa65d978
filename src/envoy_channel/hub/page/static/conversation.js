// The messages of the present view: the latest first, earlier ones as the person scrolls up.

import { linkTo, refine } from "./address.js";
import { afterTyping, explain, find, pressWhenNear } from "./dom.js";
import { read, write } from "./hub.js";
import { List } from "./list.js";
import { Loader } from "./loader.js";
import { drawMessage, whyPending } from "./message.js";

/** While the person stays at the end, older messages leave the screen past this many. */
const MOST_SHOWN = 150;
/** @type {Record<string, string>} */
const CANCEL_RESULTS = {
  maybe_seen: "Withdrawn, but the session may have seen it before it was closed.",
  stopped: "The seat had begun this task, and has stopped it.",
  too_late: "Too late to cancel: the session already has it.",
};

const scroller = find("div", "mail-scroll");
const earlier = find("button", "mail-earlier");
const search = find("input", "mail-search");
const onlyPending = find("input", "mail-pending");
const direct = find("a", "mail-direct");
const errorLine = find("p", "mail-error");
const loader = new Loader(errorLine);

export class Conversation {
  /** @type {Map<string, Message>} */
  #messages = new Map();
  /** What became of an action on a message, by its id. @type {Map<string, string>} */
  #notices = new Map();
  /** @type {Set<string>} */
  #markedRead = new Set();
  #revision = 0;
  #more = false;
  #issueTitle = "";
  #view;
  #sessionAt;
  #list = new List(
    find("ol", "mail"),
    (/** @type {import("./message.js").Shown} */ message) =>
      drawMessage(message, {
        unfold: () => this.#act(message.id, () => this.#unfold(message.id)),
        cancel: () => this.#act(message.id, () => this.#cancel(message.id)),
      }),
    -1,
  );

  /**
   * @param {View} view
   * @param {(inbox: string | undefined) => Session | undefined} sessionAt
   */
  constructor(view, sessionAt) {
    this.#view = view;
    this.#sessionAt = sessionAt;
    earlier.onclick = () => this.#load(() => this.#loadEarlier()).catch(loader.showError);
    pressWhenNear(earlier, scroller);
    afterTyping(search, () => refine({ words: search.value.trim() }));
    onlyPending.onchange = () => refine({ pending: onlyPending.checked });
    document.addEventListener("visibilitychange", () => this.draw());
  }

  get messages() {
    return [...this.#messages.values()].sort((a, b) => a.position - b.position);
  }

  /** @param {View} view */
  open(view) {
    this.#view = view;
    if (document.activeElement !== search) search.value = view.words;
    onlyPending.checked = view.pending;
    find("div", "mail-filters").hidden = Boolean(view.issue || view.direct);
    return this.#load(async () => {
      this.#messages.clear();
      this.#notices.clear();
      this.#more = false;
      await this.#loadLatest();
      while (view.message && this.#more && !this.#messages.has(view.message))
        await this.#loadEarlier();
      this.#list.element(view.message)?.focus();
    });
  }

  /** Take in what has changed on the hub. */
  update() {
    return this.#load(async () => {
      // Without the filter, so that mail which is no longer pending says so.
      const page = await this.#fetch({ changed_after: this.#revision, pending: false });
      if (page.more || page.revision < this.#revision) return this.#loadLatest();
      const oldest = this.#more ? this.messages[0].position : 0;
      for (const message of page.messages) {
        const known = this.#messages.get(message.id);
        const fits = !this.#view.pending || ["stored", "open"].includes(message.state ?? "");
        const unfolded = known && !known.folded && message.folded;
        if (unfolded)
          this.#messages.set(message.id, { ...message, body: known.body, folded: false });
        else if (known || (fits && message.position > oldest))
          this.#messages.set(message.id, message);
      }
      this.#revision = page.revision;
      if (atEnd()) this.#trim();
      this.draw();
    });
  }

  draw() {
    const stick = atEnd();
    const shown = this.messages.map((message) => ({
      ...message,
      why: whyPending(message, this.#sessionAt(message.recipient.inbox)),
      notice: this.#notices.get(message.id) ?? "",
      link: this.#linkTo(message),
    }));
    this.#list.show(shown);
    earlier.hidden = !this.#more;
    find("h2", "mail-title").textContent = this.#title();
    if (stick) scroller.scrollTop = scroller.scrollHeight;
    this.#markRead(shown);
  }

  focus() {
    this.#list.focus();
  }

  /** @param {() => Promise<void>} job */
  async #load(job) {
    try {
      if (!(await loader.run(job))) this.draw();
    } finally {
      find("p", "mail-empty").hidden = this.#messages.size > 0 || Boolean(errorLine.textContent);
    }
  }

  /**
   * @param {object} range
   * @returns {Promise<MailPage>}
   */
  #fetch(range) {
    return read("mail", { ...this.#view, ...range });
  }

  async #loadLatest() {
    const page = await this.#fetch({});
    this.#messages = new Map(page.messages.map((message) => [message.id, message]));
    this.#revision = page.revision;
    this.#more = page.more;
    this.#issueTitle = page.title ?? "";
    direct.hidden = !page.has_direct;
    direct.href = linkTo({ between: this.#view.between, direct: true });
    this.draw();
    scroller.scrollTop = scroller.scrollHeight;
  }

  async #loadEarlier() {
    if (!this.#more) return;
    const page = await this.#fetch({ before: this.messages[0].position });
    for (const message of page.messages) this.#messages.set(message.id, message);
    this.#more = page.more;
    const fromEnd = scroller.scrollHeight - scroller.scrollTop;
    this.draw();
    scroller.scrollTop = scroller.scrollHeight - fromEnd;
  }

  #trim() {
    for (const message of this.messages.slice(0, -MOST_SHOWN)) {
      this.#messages.delete(message.id);
      this.#more = true;
    }
  }

  /**
   * @param {string} id
   * @param {() => Promise<string>} action Returns what to say under the message.
   */
  async #act(id, action) {
    this.#notices.set(id, await action().catch(explain));
    const top = scroller.scrollTop;
    this.draw();
    scroller.scrollTop = top;
  }

  /** @param {string} id */
  async #unfold(id) {
    this.#messages.set(id, await read("message", { id }));
    return "";
  }

  /** @param {string} id */
  async #cancel(id) {
    const { result } = await write("cancel", { id });
    return CANCEL_RESULTS[result] ?? "";
  }

  /**
   * Mail to the person is delivered once it has been on the screen.
   * @param {Message[]} messages
   */
  #markRead(messages) {
    if (document.hidden || !scroller.checkVisibility()) return;
    const ids = messages
      .filter((message) => message.state === "stored" && message.recipient.kind === "person")
      .map((message) => message.id)
      .filter((id) => !this.#markedRead.has(id));
    if (!ids.length) return;
    for (const id of ids) this.#markedRead.add(id);
    write("seen", { ids }).catch(() => this.#markedRead.clear());
  }

  /** @param {Message} message */
  #linkTo(message) {
    if (this.#view.direct) return linkTo(this.#view);
    if (message.kind === "ask") return linkTo({ ask: message.id });
    return linkTo({ message: message.id, issue: this.#view.issue });
  }

  #title() {
    const { between, thread, topic, issue } = this.#view;
    if (issue) return this.#issueTitle || issue;
    if (thread) return "Thread";
    if (topic) return topic === "*" ? "Topic events" : topic;
    const parties = this.messages.flatMap((message) => [message.sender, message.recipient]);
    const names = between.map((address) => {
      if (address.split(":")[0] === "person") return "You";
      const party = parties.find((each) => each.inbox === address);
      return this.#sessionAt(address)?.name ?? party?.name ?? address;
    });
    return names.join(" and ") || "All mail";
  }
}

function atEnd() {
  return scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
}
