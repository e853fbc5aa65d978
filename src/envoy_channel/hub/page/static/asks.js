// The list of asks: which are on the screen, and in what order.

import { Card } from "./card.js";
import { afterTyping, announce, find, pressWhenNear } from "./dom.js";
import { draftsOf } from "./drafts.js";
import { Refused, read } from "./hub.js";
import { List } from "./list.js";
import { Loader } from "./loader.js";
import { settleAfter } from "./settling.js";

/** How long the card of an ask that has just ended stays, unless it holds a draft. */
const LINGER_MS = 8000;

const state = find("select", "asks-state");
const search = find("input", "asks-search");
const more = find("button", "asks-more");
const loader = new Loader(find("p", "asks-error"));

export class Asks {
  /** A card keeps its place when its ask ends. @type {Map<string, Ask>} */
  #asks = new Map();
  /** Kept through a change of filter, with what the person has read. @type {Map<string, Card>} */
  #cards = new Map();
  /** The rank of the last ask that was loaded, while there are more. @type {number[] | null} */
  #next = null;
  #revision = 0;
  #view;
  #drawn;
  #list = new List(find("div", "asks"), (/** @type {Ask} */ ask) => this.#card(ask).draw(ask));

  /**
   * @param {View} view
   * @param {() => unknown} drawn Called after each change on the screen.
   */
  constructor(view, drawn) {
    this.#view = view;
    this.#drawn = drawn;
    state.onchange = () => this.open(this.#view).catch(loader.showError);
    afterTyping(search, () => this.open(this.#view).catch(loader.showError));
    more.onclick = () => loader.run(() => this.#loadMore()).catch(loader.showError);
    pressWhenNear(more, find("div", "asks-scroll"));
  }

  get isEmpty() {
    return this.#asks.size === 0 && state.value === "open" && !search.value;
  }

  /** @param {View} view */
  open(view) {
    this.#view = view;
    find("h2", "asks-title").textContent = view.issue ? `Asks on ${view.issue}` : "Asks";
    return loader.run(async () => {
      // A linked ask is shown whatever the filters, and so is one that ended under a draft.
      const drafts = view.issue ? [] : draftsOf("ask");
      const ids = [view.ask, ...drafts].filter(Boolean);
      const [page, named] = await Promise.all([
        this.#fetch({}),
        ids.length && this.#fetch({ ids }),
      ]);
      const extra = named ? named.asks.filter((ask) => ask.id === view.ask || ask.outcome) : [];
      this.#asks.clear();
      this.#revision = page.revision;
      for (const ask of extra) this.#asks.set(ask.id, { ...ask, rank: [] });
      this.#takePage(page);
      this.#list.element(view.ask)?.focus();
      if (view.ask && !this.#asks.has(view.ask)) throw new Refused("There is no such ask.", "");
    });
  }

  /** Take in what has changed on the hub. */
  update() {
    return loader.run(async () => {
      const page = await this.#fetch({ changed_after: this.#revision });
      this.#revision = page.revision;
      for (const ask of page.asks) {
        const known = this.#asks.get(ask.id);
        if (known) {
          this.#asks.set(ask.id, { ...ask, rank: known.rank });
          if (ask.outcome && !known.outcome) this.#removeLater(ask.id);
        } else if (ask.fits) {
          this.#asks.set(ask.id, ask);
          if (!ask.outcome) announce(`${ask.author.name} asks: ${ask.question}`);
        }
      }
      this.#draw();
    });
  }

  focus() {
    this.#list.focus();
  }

  /**
   * @param {object} range
   * @returns {Promise<AskPage>}
   */
  #fetch(range) {
    const filters = { state: state.value, words: search.value, issue: this.#view.issue };
    return read("asks", { ...filters, ...range });
  }

  async #loadMore() {
    if (this.#next) this.#takePage(await this.#fetch({ after: this.#next }));
  }

  /** @param {AskPage} page */
  #takePage(page) {
    for (const ask of page.asks) {
      if (!this.#asks.has(ask.id)) this.#asks.set(ask.id, ask);
    }
    this.#next = page.more ? page.asks[page.asks.length - 1].rank : null;
    this.#draw();
  }

  #draw() {
    const asks = [...this.#asks.values()].sort((a, b) => compare(a.rank, b.rank));
    settleAfter(() => {
      this.#list.show(asks.map((ask) => ({ ...ask, version: this.#card(ask).version })));
      more.hidden = !this.#next;
      find("p", "asks-none").hidden = this.isEmpty || asks.length > 0;
      this.#drawn();
    });
  }

  /**
   * @param {Ask} ask
   * @returns {Card}
   */
  #card(ask) {
    const card =
      this.#cards.get(ask.id) ??
      new Card(ask, {
        answered: () => {
          this.#draw();
          // To a card and not to its button, so that a second Enter answers nothing.
          if (!card.element.contains(document.activeElement)) return;
          card.element.focus({ preventScroll: true });
          this.#list.step(1);
        },
        dismiss: () => this.#remove(ask.id),
        redraw: () => this.#draw(),
      });
    this.#cards.set(ask.id, card);
    return card;
  }

  /** @param {string} id */
  #removeLater(id) {
    setTimeout(() => {
      const card = this.#cards.get(id);
      const wanted = id === this.#view.ask || !["open", "urgent"].includes(state.value);
      if (!card || card.hasDraft || wanted || !this.#asks.get(id)?.outcome) return;
      if (card.element.matches(":hover")) this.#removeLater(id);
      else this.#remove(id);
    }, LINGER_MS);
  }

  /** @param {string} id */
  #remove(id) {
    this.#asks.delete(id);
    this.#cards.delete(id);
    this.#draw();
  }
}

/**
 * @param {number[]} first
 * @param {number[]} second
 */
function compare(first, second) {
  if (first.length !== second.length) return first.length - second.length;
  return first.map((number, index) => number - second[index]).find(Boolean) ?? 0;
}
