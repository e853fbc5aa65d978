// The sessions, by project.

import { linkTo } from "./address.js";
import { afterTyping, find, make, tag } from "./dom.js";
import { Watch } from "./hub.js";
import { List } from "./list.js";

/** @type {Record<string, string>} */
const ACTIVITIES = {
  busy: "Working",
  idle: "Idle",
  dialog: "Needs you in its terminal",
  suspended: "Suspended",
  stopped: "Stopped",
};

const filter = find("input", "sessions-filter");
const more = find("button", "sessions-more");

/** @typedef {{id: string, heading?: string, session?: Session, chosen?: boolean, twin?: boolean}} Row */

export class Sessions {
  /** @type {Session[]} */
  all = [];
  /** @type {Map<string, Session>} */
  #byInbox = new Map();
  /** @type {string[]} */
  #chosen = [];
  /** How many of the stopped ones with no mail to list. */
  #stopped = 5;
  /** @type {List<Row>} */
  #list = new List(find("div", "sessions"), drawRow);
  /** @type {Watch<SessionPage>} */
  watch = new Watch("sessions", () => ({
    words: filter.value,
    stopped: this.#stopped,
    including: this.#chosen,
  }));

  constructor() {
    afterTyping(filter, () => {
      this.#draw();
      this.watch.refresh();
    });
    more.onclick = () => {
      this.#stopped += 100;
      this.watch.refresh();
    };
  }

  /** @param {string | undefined} inbox */
  at(inbox) {
    return this.#byInbox.get(inbox ?? "");
  }

  /** @param {SessionPage} page */
  show({ sessions, hidden }) {
    this.all = sessions;
    this.#byInbox = new Map(sessions.flatMap((each) => each.inboxes.map((inbox) => [inbox, each])));
    const running = sessions.filter((session) => session.activity !== "stopped").length;
    find("span", "sessions-count").textContent = `${running} running`;
    find("p", "sessions-empty").hidden = sessions.length > 0 || Boolean(filter.value);
    more.hidden = !hidden;
    more.textContent = `Show more stopped (${hidden})`;
    this.#draw();
  }

  /** @param {string[]} addresses */
  choose(addresses) {
    this.#chosen = addresses;
    if (addresses.some((address) => !this.at(address))) this.watch.refresh();
    this.#draw();
  }

  focus() {
    this.#list.focus();
  }

  #draw() {
    const chosen = this.#chosen.map((address) => this.at(address));
    const listed = this.all.filter((session) => fits(session, filter.value));
    /** @type {Row[]} */
    const rows = [];
    for (const [project, sessions] of Map.groupBy(listed, (session) => session.project)) {
      rows.push({ id: `project ${project}`, heading: project || "No project" });
      const byName = Map.groupBy(sessions, (session) => session.name);
      for (const session of sessions) {
        const twin = byName.get(session.name)?.length !== 1;
        rows.push({ id: session.id, session, twin, chosen: chosen.includes(session) });
      }
    }
    this.#list.show(rows);
  }
}

/**
 * @param {Session} session
 * @param {string} words
 */
function fits({ name, project, branch, host, id }, words) {
  const about = [name, project, branch, host, id].join(" ").toLowerCase();
  const wanted = words.toLowerCase().split(/\s+/);
  return wanted.every((word) => about.includes(word));
}

/** @param {Row} row */
function drawRow({ heading, session, chosen, twin }) {
  if (!session) return make("h3", {}, heading);
  const asleep = session.activity !== "stopped" && !session.wakeable;
  const state = ACTIVITIES[session.activity] ?? "Running";
  const facts = [state, session.branch, session.host, twin && session.id.slice(0, 8)];
  return make(
    "a",
    {
      className: `session ${session.activity}`,
      href: linkTo({ between: [session.address] }),
      title: `${session.id}\n${session.dir}`,
      ariaCurrent: chosen ? "page" : null,
    },
    make("span", { className: "dot" }),
    make(
      "span",
      { className: "about" },
      make("b", {}, session.name),
      make("small", {}, facts.filter(Boolean).join(" · ")),
      ...session.tasks.map((task) => make("small", {}, `On: ${task}`)),
      (session.note || asleep) &&
        make("small", { className: "note" }, session.note || "Mail cannot wake it"),
      make(
        "span",
        { className: "tags" },
        session.pending && tag(`${session.pending} pending`, "high"),
        ...session.roles.map((role) => tag(role)),
      ),
    ),
  );
}
