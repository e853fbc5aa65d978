// The card of one ask, from its question to what became of it.

import { linkTo } from "./address.js";
import { announce, button, explain, fill, isCommand, make, sendOnEnter, tag, time } from "./dom.js";
import { loadDraft, saveDraft, unsent } from "./drafts.js";
import { Refused, write } from "./hub.js";
import { aimed } from "./settling.js";

/** How long a new wording must have been on the screen before it can be confirmed. */
const READING_MS = 1000;
/** @type {Record<string, string>} */
const REFUSALS = {
  ASK_CLOSED: "It had just been answered elsewhere.",
  ASK_RESOLVED: "It had just been closed.",
  ASK_EDITED: "The agent had just changed the question.",
};

export class Card {
  element = make("form", { className: "ask" });
  #text = make("textarea", { rows: 1, ariaLabel: "Your answer" });
  #controls = make("div", { className: "controls", role: "group" });
  #error = make("p", { className: "error", role: "alert" });
  #result = make("p", { className: "result" });
  /** @type {string[]} */
  #selected;
  #ask;
  /** The wording that the person is known to have seen. */
  #read;
  #rewordedAt = 0;
  #sending = false;
  #answeredHere = false;
  #owner;

  /**
   * @param {Ask} ask
   * @param {{answered: () => unknown, dismiss: () => unknown, redraw: () => unknown}} owner
   */
  constructor(ask, owner) {
    this.#ask = ask;
    this.#read = ask;
    this.#owner = owner;
    const draft = loadDraft(`ask ${ask.id}`);
    this.#text.value = draft?.text ?? "";
    this.#selected = draft?.selected ?? [];
    this.#text.oninput = () => this.#save();
    sendOnEnter(this.#text, () => this.#answer(this.#selected));
    this.element.id = `ask-${ask.id}`;
    this.element.setAttribute("aria-labelledby", `question-${ask.id}`);
    this.element.onsubmit = (event) => event.preventDefault();
    this.element.onkeydown = (event) => this.#press(event);
  }

  /** Whether it holds anything of the person's that has not been sent. */
  get hasDraft() {
    return Boolean(this.#text.value || this.#selected.length);
  }

  /** Changes whenever the card must be drawn again although its ask has not changed. */
  get version() {
    return [this.#read.edited_at, this.#answeredHere].join();
  }

  /** @param {Ask} ask */
  draw(ask) {
    if (ask.edited_at !== this.#ask.edited_at) this.#rewordedAt = performance.now();
    this.#ask = ask;
    const offered = ask.options.map((option) => option.value);
    if (!ask.outcome) this.#selected = this.#selected.filter((value) => offered.includes(value));
    this.element.classList.toggle("finished", Boolean(ask.outcome));
    this.#text.readOnly = Boolean(ask.outcome);
    this.#text.placeholder = offered.length ? "A note, or other words" : "Your answer";
    fill(
      this.element,
      drawHeader(ask),
      make("h3", { id: `question-${ask.id}`, dir: "auto" }, ask.question),
      ...ask.replies.map((reply) =>
        make("p", { className: "reply" }, make("b", {}, reply.author.name), " ", reply.text),
      ),
      ...(ask.outcome ? this.#drawOutcome(ask.outcome) : this.#drawControls()),
      this.#error,
    );
    return this.element;
  }

  #drawControls() {
    const { options, multiple } = this.#ask;
    const main = multiple || !options.length ? "primary" : "";
    const answer = button(
      "Answer",
      aimed(this.#error, () => this.#answer(this.#selected)),
      main,
    );
    const askBack = button(
      "Ask back",
      aimed(this.#error, () => this.#askBack()),
      "plain",
    );
    askBack.title = "Write back and leave the question open";
    fill(
      this.#controls,
      make("div", { className: "options" }, ...options.map((option) => this.#drawOption(option))),
      make("div", { className: "write" }, this.#text, answer, askBack),
    );
    return [this.#isReworded() && this.#drawChange(), this.#controls, this.#result];
  }

  /** @param {AskOption} option */
  #drawOption({ value, label, description }) {
    const words = make("span", {}, make("b", {}, label), make("small", {}, description));
    if (!this.#ask.multiple) {
      const onclick = aimed(this.#error, () => this.#answer([value]));
      return make("button", { type: "button", className: "option", onclick }, words);
    }
    const box = make("input", { type: "checkbox", checked: this.#selected.includes(value) });
    box.onchange = () => {
      const values = this.#ask.options.map((option) => option.value);
      this.#selected = values.filter((v) =>
        v === value ? box.checked : this.#selected.includes(v),
      );
      this.#save();
    };
    return make("label", { className: "option" }, box, words);
  }

  /** Someone who is typing an answer does not see the question change above it. */
  #drawChange() {
    const confirm = () => {
      if (performance.now() - this.#rewordedAt < READING_MS) {
        this.#error.textContent = "It changed a moment ago. Read it, then confirm.";
        return;
      }
      this.#read = this.#ask;
      this.#error.textContent = "";
      this.#owner.redraw();
    };
    return make(
      "div",
      { className: "changed", role: "alert" },
      make("b", {}, "The agent changed this question."),
      make("p", {}, ...difference(wording(this.#read), wording(this.#ask))),
      button("I have read it", confirm),
    );
  }

  /** @param {Outcome} outcome */
  #drawOutcome({ kind, by, selected, text }) {
    const headline = {
      answered: this.#answeredHere ? "Your answer was sent." : `Answered by ${by.name}.`,
      retracted: `Withdrawn by ${by.name}.`,
      resolved: `Closed by ${by.name}.`,
    }[kind];
    const chosen = (/** @type {AskOption} */ option) => selected.includes(option.value);
    const options = this.#ask.options.map((option) =>
      make(
        "li",
        { className: chosen(option) ? "chosen" : "" },
        chosen(option) && make("span", { className: "unseen" }, "Chosen: "),
        option.label,
        option.description && make("small", {}, ` ${option.description}`),
      ),
    );
    const dismiss = () => {
      saveDraft(`ask ${this.#ask.id}`, { text: "" });
      this.#owner.dismiss();
    };
    const ticks = this.#selected.length ? ` You had ticked: ${this.#selected.join("; ")}` : "";
    return [
      make(
        "div",
        { className: `outcome ${kind}` },
        make("b", {}, headline),
        make("ul", {}, ...options),
        text && make("p", { dir: "auto" }, text),
      ),
      this.hasDraft && make("p", { className: "hint" }, `What you wrote was not sent.${ticks}`),
      this.hasDraft && make("div", { className: "write" }, this.#text, button("Discard", dismiss)),
    ];
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    if (event.key === "Escape") return this.element.focus();
    if (!isCommand(event)) return;
    const option = this.element.querySelectorAll(".option")[Number(event.key) - 1];
    const control = option?.querySelector("input") ?? option;
    if (event.key === "Enter" && event.target instanceof HTMLInputElement) {
      event.target.click();
    } else if (control instanceof HTMLElement) {
      // An answer is final, so a digit only picks its option and Enter sends it.
      control.focus();
      if (control instanceof HTMLInputElement) control.click();
    } else if (event.key === "r") {
      this.#text.focus();
    } else {
      return;
    }
    event.preventDefault();
  }

  #isReworded() {
    return this.#read.edited_at !== this.#ask.edited_at;
  }

  #save() {
    saveDraft(`ask ${this.#ask.id}`, { text: this.#text.value, selected: this.#selected });
  }

  /** @param {string[]} selected */
  async #answer(selected) {
    const text = this.#text.value;
    if (this.#ask.outcome) return;
    if (this.#isReworded()) {
      this.#error.textContent = "Confirm that you have read the new wording first.";
    } else if (!selected.length && !text.trim()) {
      this.#error.textContent = "Choose an option or write an answer first.";
    } else {
      const body = { selected, text, expected_edited_at: this.#read.edited_at };
      if (!(await this.#send(`asks/${this.#ask.id}/answer`, body, "Your answer was sent."))) return;
      this.#answeredHere = true;
      this.#selected = [];
      this.#save();
      this.#owner.answered();
    }
  }

  async #askBack() {
    if (!this.#text.value.trim()) {
      this.#error.textContent = "Write your question first.";
      this.#text.focus();
      return;
    }
    const body = { ask_id: this.#ask.id, body: this.#text.value };
    await this.#send(`issues/${this.#ask.issue_key}/comments`, body, "Sent. The ask stays open.");
  }

  /**
   * Whether it was accepted.
   * @param {string} path
   * @param {object} body
   * @param {string} success
   */
  async #send(path, body, success) {
    if (this.#sending) return false;
    const text = this.#text.value;
    this.#sending = true;
    this.#error.textContent = "";
    this.#result.textContent = "Sending…";
    try {
      await write(`api/${path}`, body);
    } catch (error) {
      const reason = (error instanceof Refused && REFUSALS[error.code]) || explain(error);
      this.#error.textContent = `Not sent. ${reason}`;
      this.#result.textContent = "";
      return false;
    } finally {
      this.#sending = false;
    }
    this.#text.value = unsent(this.#text.value, text);
    this.#save();
    this.#result.textContent = success;
    announce(success);
    return true;
  }
}

/** @param {Ask} ask */
function drawHeader(ask) {
  const issue = { className: "tag", href: linkTo({ issue: ask.issue_key }) };
  const name = make("b", {}, ask.author.name);
  return make(
    "p",
    { className: "meta" },
    ask.author.inbox ? make("a", { href: linkTo({ between: [ask.author.inbox] }) }, name) : name,
    ask.issue_title && make("a", { ...issue, title: ask.issue_title }, ask.issue_key),
    ["high", "blocking"].includes(ask.urgency) && tag(ask.urgency, ask.urgency),
    ask.edited_at && tag("edited", "high"),
    !ask.outcome && ask.waiting_on === "agent" && tag("agent’s turn"),
    make("a", { href: linkTo({ ask: ask.id }), className: "when" }, time(ask.at)),
  );
}

/** @param {Ask} ask */
function wording({ question, options, multiple, urgency }) {
  const lines = options.map(({ label, description }) => `• ${label} ${description}`);
  return [question, ...lines, `(${multiple ? "several choices, " : ""}urgency ${urgency})`].join(
    "\n",
  );
}

/**
 * The words of `after`, with the stretch that differs from `before` marked.
 * @param {string} before
 * @param {string} after
 */
function difference(before, after) {
  const old = before.split(/(?<=\s)/);
  const now = after.split(/(?<=\s)/);
  const shortest = Math.min(old.length, now.length);
  let start = 0;
  while (start < shortest && old[start] === now[start]) start += 1;
  let end = 0;
  while (start + end < shortest && old.at(-1 - end) === now.at(-1 - end)) end += 1;
  return [
    now.slice(0, start).join(""),
    make("del", {}, old.slice(start, old.length - end).join("")),
    make("ins", {}, now.slice(start, now.length - end).join("")),
    now.slice(now.length - end).join(""),
  ];
}
