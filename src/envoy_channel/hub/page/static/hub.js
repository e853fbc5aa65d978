// Talking to the hub. The key stays in localStorage, which unlike a cookie belongs to one port.

const KEY = "envoy-key-1";
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export class SignedOut extends Error {}
export class Unreachable extends Error {}

async function call(method, path, { body, headers } = {}) {
  let response;
  try {
    response = await fetch(path, {
      method,
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(45_000),
      headers: {
        Authorization: `Bearer ${localStorage.getItem(KEY)}`,
        "Content-Type": "application/json",
        ...headers,
      },
    });
  } catch {
    throw new Unreachable("The hub did not answer. Try again; nothing is sent twice.");
  }
  if (response.ok) return response;
  const { error = `The hub answered ${response.status}.` } = await response.json().catch(() => ({}));
  throw response.status === 401 ? new SignedOut(error) : new Error(error);
}

export async function signIn(code) {
  const response = await call("POST", "/page/key", { body: { code } });
  localStorage.setItem(KEY, (await response.json()).key);
}

export async function signOut() {
  await call("DELETE", "/page/key").catch(() => {});
  localStorage.removeItem(KEY);
}

// A write that got no answer keeps its idempotency key, so trying it again cannot make it twice.
const unanswered = new Map();

export async function write(path, body) {
  const request = JSON.stringify([path, body]);
  const key = unanswered.get(request) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  unanswered.delete(request);
  try {
    await call("POST", `/page/api/${path}`, { body, headers: { "Idempotency-Key": key } });
  } catch (error) {
    if (error instanceof Unreachable) unanswered.set(request, key);
    throw error;
  }
}

/** Call `show(state)` at each change and `report(error or null)` after each try. Ends by SignedOut. */
export async function watch(issue, show, report) {
  let seen = "";
  for (let held = false; ; ) {
    try {
      // A browser allows a host six connections, so only a tab in view holds one open.
      const query = new URLSearchParams({ issue, seen, hold: held && !document.hidden ? "1" : "" });
      const response = await call("GET", `/page/state?${query}`);
      if (response.status === 200) {
        const { version, state } = await response.json();
        show(state);
        seen = version;
      }
      report(null);
      held = true;
      if (document.hidden) await pause(2000);
    } catch (error) {
      if (error instanceof SignedOut) throw error;
      report(error);
      held = false;
      await pause(1500);
    }
  }
}
