// The messages of the present view: the latest first, earlier ones as the person scrolls up.

import { linkTo, refine } from "./address.js";
import { afterTyping, explain, find, pressWhenNear } from "./dom.js";
import { Queue, Refused, read, write } from "./hub.js";
import { drawLetter, whyPending } from "./letter.js";
import { List } from "./list.js";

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

export class Conversation {
  /** @type {Map<string, Letter>} */
  #letters = new Map();
  /** What became of an action on a message, by its id. @type {Map<string, string>} */
  #notices = new Map();
  /** @type {Set<string>} */
  #markedRead = new Set();
  #revision = 0;
  #more = false;
  #issueTitle = "";
  #queue = new Queue();
  #view;
  #sessionAt;
  #list = new List(
    find("ol", "mail"),
    (/** @type {import("./letter.js").Shown} */ letter) =>
      drawLetter(letter, {
        unfold: () => this.#act(letter.id, () => this.#unfold(letter.id)),
        cancel: () => this.#act(letter.id, () => this.#cancel(letter.id)),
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
    earlier.onclick = () => this.#load(() => this.#loadEarlier()).catch(showError);
    pressWhenNear(earlier, scroller);
    afterTyping(search, () => refine({ words: search.value.trim() }));
    onlyPending.onchange = () => refine({ pending: onlyPending.checked });
    document.addEventListener("visibilitychange", () => this.draw());
  }

  get letters() {
    return [...this.#letters.values()].sort((a, b) => a.position - b.position);
  }

  /** @param {View} view */
  open(view) {
    this.#view = view;
    if (document.activeElement !== search) search.value = view.words;
    onlyPending.checked = view.pending;
    find("div", "mail-filters").hidden = Boolean(view.issue || view.direct);
    return this.#load(async () => {
      this.#letters.clear();
      this.#notices.clear();
      this.#more = false;
      await this.#loadLatest();
      while (view.letter && this.#more && !this.#letters.has(view.letter))
        await this.#loadEarlier();
      this.#list.element(view.letter)?.focus();
    });
  }

  /** Take in what has changed on the hub. */
  update() {
    return this.#load(async () => {
      // Without the filter, so that mail which is no longer pending says so.
      const page = await this.#fetch({ changed_after: this.#revision, pending: false });
      if (page.more || page.revision < this.#revision) return this.#loadLatest();
      const oldest = this.#more ? this.letters[0].position : 0;
      for (const letter of page.letters) {
        const known = this.#letters.get(letter.id);
        const fits = !this.#view.pending || ["stored", "open"].includes(letter.state ?? "");
        const unfolded = known && !known.folded && letter.folded;
        if (unfolded) this.#letters.set(letter.id, { ...letter, body: known.body, folded: false });
        else if (known || (fits && letter.position > oldest)) this.#letters.set(letter.id, letter);
      }
      this.#revision = page.revision;
      if (atEnd()) this.#trim();
      this.draw();
    });
  }

  draw() {
    const stick = atEnd();
    const shown = this.letters.map((letter) => ({
      ...letter,
      why: whyPending(letter, this.#sessionAt(letter.recipient.inbox)),
      notice: this.#notices.get(letter.id) ?? "",
      link: this.#linkTo(letter),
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
      await this.#queue.add(job);
      errorLine.textContent = "";
    } catch (error) {
      if (!(error instanceof Refused)) throw error;
      showError(error);
      this.draw();
    } finally {
      find("p", "mail-empty").hidden = this.#letters.size > 0 || Boolean(errorLine.textContent);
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
    this.#letters = new Map(page.letters.map((letter) => [letter.id, letter]));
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
    const page = await this.#fetch({ before: this.letters[0].position });
    for (const letter of page.letters) this.#letters.set(letter.id, letter);
    this.#more = page.more;
    const fromEnd = scroller.scrollHeight - scroller.scrollTop;
    this.draw();
    scroller.scrollTop = scroller.scrollHeight - fromEnd;
  }

  #trim() {
    for (const letter of this.letters.slice(0, -MOST_SHOWN)) {
      this.#letters.delete(letter.id);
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
    this.#letters.set(id, await read("letter", { id }));
    return "";
  }

  /** @param {string} id */
  async #cancel(id) {
    const { result } = await write("cancel", { id });
    return CANCEL_RESULTS[result] ?? "";
  }

  /**
   * Mail to the person is delivered once it has been on the screen.
   * @param {Letter[]} letters
   */
  #markRead(letters) {
    if (document.hidden || !scroller.checkVisibility()) return;
    const ids = letters
      .filter((letter) => letter.state === "stored" && letter.recipient.kind === "person")
      .map((letter) => letter.id)
      .filter((id) => !this.#markedRead.has(id));
    if (!ids.length) return;
    for (const id of ids) this.#markedRead.add(id);
    write("seen", { ids }).catch(() => this.#markedRead.clear());
  }

  /** @param {Letter} letter */
  #linkTo(letter) {
    if (this.#view.direct) return linkTo(this.#view);
    if (letter.kind === "ask") return linkTo({ ask: letter.id });
    return linkTo({ letter: letter.id, issue: this.#view.issue });
  }

  #title() {
    const { between, thread, topic, issue } = this.#view;
    if (issue) return this.#issueTitle || issue;
    if (thread) return "Thread";
    if (topic) return topic === "*" ? "Topic events" : topic;
    const parties = this.letters.flatMap((letter) => [letter.sender, letter.recipient]);
    const names = between.map((address) => {
      if (address.split(":")[0] === "person") return "You";
      const party = parties.find((each) => each.inbox === address);
      return this.#sessionAt(address)?.name ?? party?.name ?? address;
    });
    return names.join(" and ") || "All mail";
  }
}

/** @param {unknown} error */
function showError(error) {
  errorLine.textContent = explain(error);
}

function atEnd() {
  return scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
}
