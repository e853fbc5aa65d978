// The permission prompts that sessions are stuck on. They stand above the asks.

import { linkTo } from "./address.js";
import { announce, button, explain, find, make, tag, time } from "./dom.js";
import { Refused, write } from "./hub.js";
import { List } from "./list.js";
import { aimed, settleAfter } from "./settling.js";

/** How long the card of a prompt that has ended stays. */
const LINGER_MS = 8000;
const WORDS = { allow: ["Allow", "Allowed."], deny: ["Deny", "Denied."] };

/** @typedef {PermissionPrompt & {ending?: string}} Shown */

export class Prompts {
  /** @type {Map<string, Shown>} */
  #prompts = new Map();
  #list = new List(find("div", "prompts"), (/** @type {Shown} */ prompt) => this.#card(prompt));
  #drawn;

  /** @param {() => unknown} drawn Called after each change on the screen. */
  constructor(drawn) {
    this.#drawn = drawn;
  }

  get isEmpty() {
    return this.#prompts.size === 0;
  }

  /** @param {PermissionPrompt[]} waiting */
  show(waiting) {
    const ids = waiting.map((prompt) => prompt.id);
    const gone = [...this.#prompts.values()].filter((p) => !p.ending && !ids.includes(p.id));
    const fresh = waiting.filter((prompt) => !this.#prompts.has(prompt.id));
    for (const prompt of gone) this.#end(prompt, "It is no longer waiting.");
    for (const prompt of fresh) {
      this.#prompts.set(prompt.id, prompt);
      announce(`${prompt.name} needs permission for ${prompt.tool}`);
    }
    if (fresh.length) this.#draw();
  }

  focus() {
    this.#list.focus();
  }

  #draw() {
    settleAfter(() => {
      this.#list.show([...this.#prompts.values()]);
      this.#drawn();
    });
  }

  /**
   * @param {Shown} prompt
   * @param {string} ending
   */
  #end(prompt, ending) {
    this.#prompts.set(prompt.id, { ...prompt, ending });
    this.#draw();
    setTimeout(() => this.#prompts.delete(prompt.id) && this.#draw(), LINGER_MS);
  }

  /** @param {Shown} prompt */
  #card(prompt) {
    const error = make("p", { className: "error", role: "alert" });
    /** @param {"allow" | "deny"} decision */
    const answer = (decision) =>
      write(`api/approvals/${prompt.id}/answer`, { decision }).then(
        () => this.#end(prompt, WORDS[decision][1]),
        (failure) => {
          const words = `Your answer was not taken. ${explain(failure)}`;
          if (failure instanceof Refused) this.#end(prompt, words);
          else error.textContent = words;
        },
      );
    const buttons = prompt.answers.map((decision) =>
      button(
        WORDS[decision][0],
        aimed(error, () => answer(decision)),
        "option",
      ),
    );
    const limit = buttons.length
      ? "It is too long to allow from here."
      : "Answer it in its terminal.";
    const title = `${prompt.name} needs permission for ${prompt.tool}`;
    return make(
      "div",
      { className: "ask prompt", role: "group", ariaLabel: title },
      make(
        "p",
        { className: "meta" },
        make("a", { href: linkTo({ between: [prompt.session_id] }) }, make("b", {}, prompt.name)),
        tag("permission", "blocking"),
        make("span", { className: "when" }, time(prompt.since)),
      ),
      make("h3", {}, prompt.tool, " ", make("small", {}, `in ${prompt.folder}`)),
      make("pre", {}, prompt.detail),
      prompt.ending
        ? make("b", { className: "outcome", role: "alert" }, prompt.ending)
        : make(
            "div",
            { className: "controls", role: "group" },
            make("div", { className: "options" }, ...buttons),
            buttons.length < 2 && make("p", { className: "hint" }, limit),
          ),
      error,
    );
  }
}
