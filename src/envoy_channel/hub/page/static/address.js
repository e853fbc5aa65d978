// The address bar holds the view, so every view has a link and the Back button works.

/** @type {View} */
const EVERYTHING = {
  between: [],
  thread: "",
  topic: "",
  issue: "",
  direct: false,
  words: "",
  pending: false,
  message: "",
  ask: "",
};

/** @returns {View} */
export function currentView() {
  const query = new URLSearchParams(location.search);
  const [, family, name = "", part, item = ""] = location.pathname.split("/").map(decode);
  const view = {
    ...EVERYTHING,
    between: query.getAll("with"),
    thread: query.get("thread") ?? "",
    topic: query.get("topic") ?? "",
    words: query.get("q") ?? "",
    pending: query.has("pending"),
    direct: query.has("direct"),
  };
  // `dispatch` prints links to /issues/KEY, /issues/KEY/asks/ID and /agents/ID/live.
  if (family === "issues" && part === "asks") return { ...view, issue: name, ask: item };
  if (family === "issues") return { ...view, issue: name, message: item };
  if (family === "agents") return { ...view, between: [name] };
  if (family === "asks") return { ...view, ask: name };
  if (family === "mail" && name) return { ...view, thread: name, message: name };
  return view;
}

/** @param {string} part */
function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

/** @param {Partial<View>} view */
export function linkTo(view) {
  const { between, issue, message, ask, words, ...filters } = { ...EVERYTHING, ...view };
  if (ask) return `/asks/${encodeURIComponent(ask)}`;
  if (issue) return `/issues/${encodeURIComponent(issue)}${message && `/messages/${message}`}`;
  if (message) return `/mail/${encodeURIComponent(message)}`;
  const query = new URLSearchParams(between.map((address) => ["with", address]));
  for (const [name, value] of Object.entries({ ...filters, q: words })) {
    if (value) query.set(name, String(value));
  }
  return query.size ? `/?${query}` : "/";
}

/**
 * Change the filters of the view. That is no step for the Back button.
 * @param {Partial<View>} change
 */
export function refine(change) {
  history.replaceState(null, "", linkTo({ ...currentView(), message: "", ask: "", ...change }));
  dispatchEvent(new CustomEvent("viewchange", { detail: "refined" }));
}

/**
 * Call `show` whenever the view changes, with whether the person went somewhere else.
 * @param {(moved: boolean) => unknown} show
 */
export function onViewChange(show) {
  addEventListener("viewchange", () => show(false));
  addEventListener("popstate", () => show(true));
  document.addEventListener("click", (event) => {
    const link = event.target instanceof Element && event.target.closest("a:not([target])");
    const plain = !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
    if (link instanceof HTMLAnchorElement && plain) {
      event.preventDefault();
      history.pushState(null, "", link.href);
      show(true);
    }
  });
}
