// Loading a list from the hub, and saying why that failed.

import { explain } from "./dom.js";
import { Refused } from "./hub.js";

/** Runs jobs one after another, so that two loads of one list cannot overtake each other. */
export class Loader {
  /** @type {Promise<unknown>} */
  #last = Promise.resolve();
  #errorLine;

  /** @param {HTMLElement} errorLine */
  constructor(errorLine) {
    this.#errorLine = errorLine;
  }

  /**
   * Whether the hub accepted it. A refusal is shown, and any other failure is thrown.
   * @param {() => Promise<void>} job
   */
  async run(job) {
    const done = this.#last.then(job);
    this.#last = done.catch(() => {});
    try {
      await done;
    } catch (error) {
      if (!(error instanceof Refused)) throw error;
      this.showError(error);
      return false;
    }
    this.#errorLine.textContent = "";
    return true;
  }

  /** @param {unknown} error */
  showError = (error) => {
    this.#errorLine.textContent = explain(error);
  };
}
