// What the person has typed and not sent. It is saved at every key, so nothing loses it.

const PREFIX = "envoy-draft-1 ";

/**
 * @param {string} name
 * @returns {Draft | null}
 */
export function loadDraft(name) {
  return JSON.parse(localStorage.getItem(PREFIX + name) ?? "null");
}

/**
 * An empty one is deleted.
 * @param {string} name
 * @param {Draft} draft
 */
export function saveDraft(name, draft) {
  if (draft.text || draft.selected?.length) {
    localStorage.setItem(PREFIX + name, JSON.stringify(draft));
  } else {
    localStorage.removeItem(PREFIX + name);
  }
}

/**
 * The rest of each draft's name that starts with `kind`.
 * @param {string} kind
 */
export function draftsOf(kind) {
  const start = `${PREFIX}${kind} `;
  const names = Object.keys(localStorage).filter((name) => name.startsWith(start));
  return names.map((name) => name.slice(start.length));
}

/**
 * What is left of a draft once `sent` has gone: whatever was typed during a slow send.
 * @param {string} text
 * @param {string} sent
 */
export function unsent(text, sent) {
  return text.startsWith(sent) ? text.slice(sent.length).trimStart() : text;
}
