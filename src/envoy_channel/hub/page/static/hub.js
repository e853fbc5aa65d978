// Talking to the hub. The key stays in localStorage, which unlike a cookie belongs to one port.

const KEY = "envoy-key-1";
const UNANSWERED = "envoy-unanswered-1";

export class SignedOut extends Error {}
export class Unreachable extends Error {}

export class Refused extends Error {
  /**
   * @param {string} message
   * @param {string} code
   */
  constructor(message, code) {
    super(message);
    this.code = code;
  }
}

/**
 * @param {string} method
 * @param {string} path
 * @param {{body?: object, headers?: object, signal?: AbortSignal}} options
 */
async function call(method, path, { body, headers, signal } = {}) {
  const timeout = AbortSignal.timeout(45_000);
  let response;
  let answer;
  try {
    response = await fetch(path, {
      method,
      body: body && JSON.stringify(body),
      signal: signal ? AbortSignal.any([signal, timeout]) : timeout,
      headers: {
        Authorization: `Bearer ${localStorage.getItem(KEY)}`,
        "Content-Type": "application/json",
        ...headers,
      },
    });
    answer = await response.json();
  } catch {
    // Whatever is not JSON came from a proxy, or from a hub on its way down.
    throw new Unreachable("The hub did not answer. Try again; nothing is sent twice.");
  }
  if (response.ok) return answer;
  const reason = sentence(answer.error ?? `the hub answered ${response.status}`);
  if (response.status === 401) throw new SignedOut(reason);
  throw response.status >= 500 ? new Unreachable(reason) : new Refused(reason, answer.code);
}

/** @param {string} text */
function sentence(text) {
  return text[0].toUpperCase() + text.slice(1) + (/[.!?]$/.test(text) ? "" : ".");
}

/**
 * @param {string} part
 * @param {object} request
 * @param {AbortSignal} [signal]
 */
export function read(part, request, signal) {
  return call("POST", `/page/read/${part}`, { body: request, signal });
}

/**
 * A write that got no answer keeps its idempotency key, even through a reload, so trying it again
 * cannot make it twice.
 * @param {string} path
 * @param {object} body
 */
export async function write(path, body) {
  const name = `${UNANSWERED} ${path} ${JSON.stringify(body)}`;
  const key = sessionStorage.getItem(name) ?? newKey();
  sessionStorage.setItem(name, key);
  try {
    const answer = await call("POST", `/page/${path}`, {
      body,
      headers: { "Idempotency-Key": key },
    });
    sessionStorage.removeItem(name);
    return answer;
  } catch (error) {
    if (error instanceof Refused) sessionStorage.removeItem(name);
    throw error;
  }
}

function newKey() {
  const bytes = [...crypto.getRandomValues(new Uint8Array(16))];
  return bytes.map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** @param {string} code */
export async function signIn(code) {
  const { key } = await call("POST", "/page/key", { body: { code } });
  // A browser has one key, so that signing out leaves none that works.
  if (localStorage.getItem(KEY)) await signOut();
  localStorage.setItem(KEY, key);
}

export async function signOut() {
  await call("DELETE", "/page/key");
  localStorage.removeItem(KEY);
}

/**
 * Call `run` when another tab has signed in or out.
 * @param {() => unknown} run
 */
export function onKeyChange(run) {
  addEventListener("storage", (event) => event.key === KEY && run());
}

/** @param {number} ms */
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// A browser allows a host six connections. So of the tabs out of view only one holds any open.
let listensWhileHidden = false;
navigator.locks?.request("envoy-listener", () => {
  listensWhileHidden = true;
  return new Promise(() => {});
});

/**
 * Follows one part of the hub by long polling.
 * @template {{version: string}} State
 */
export class Watch {
  #part;
  #request;
  /** The version that was last shown. */
  #seen = "";
  #restart = new AbortController();

  /**
   * @param {string} part
   * @param {() => object} request
   */
  constructor(part, request = () => ({})) {
    this.#part = part;
    this.#request = request;
    document.addEventListener("visibilitychange", () => this.refresh());
  }

  /** Ask again at once, and show the answer even if it is the same. */
  refresh() {
    this.#seen = "";
    this.#restart.abort();
  }

  /**
   * Call `show` at each change, and `report` after each try. It ends by throwing SignedOut.
   * @param {(state: State) => unknown} show
   * @param {(error: unknown) => unknown} report
   */
  async run(show, report) {
    for (;;) {
      this.#restart = new AbortController();
      const signal = this.#restart.signal;
      const seen = this.#seen;
      const hold = !document.hidden || (listensWhileHidden && this.#part === "news");
      try {
        const state = await read(this.#part, { ...this.#request(), seen, hold }, signal);
        this.#seen = state.version;
        if (state.version !== seen) await show(state);
        report(null);
        if (!hold) await Promise.race([pause(5000), aborted(signal)]);
      } catch (error) {
        if (error instanceof SignedOut) throw error;
        this.#seen = "";
        if (signal.aborted) continue;
        report(error);
        await pause(1000);
      }
    }
  }
}

/** @param {AbortSignal} signal */
function aborted(signal) {
  return new Promise((resolve) => signal.addEventListener("abort", resolve));
}
