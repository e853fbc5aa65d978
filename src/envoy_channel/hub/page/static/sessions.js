// The list of sessions.

import { byId, make, showList } from "./dom.js";

const WORDS = { busy: "Working", idle: "Idle", dialog: "Needs you in its terminal", stopped: "Stopped" };

export function showSessions(sessions, chosen, choose) {
  const manyHosts = new Set(sessions.map((session) => session.host)).size > 1;
  const rows = sessions.map((session) => ({ ...session, manyHosts, chosen: session.id === chosen }));
  showList(byId("sessions"), rows, (session, old) => row(session, old, choose));
  const running = sessions.filter((session) => session.activity !== "stopped").length;
  byId("sessions-count").textContent = sessions.length ? `${running} running` : "";
  byId("sessions-empty").hidden = sessions.length > 0;
}

function row(session, old, choose) {
  const item = old ?? make("li", {}, make("button.session", { onclick: () => choose(session.id) }));
  const folder = session.dir.split("/").at(-1);
  const place = [folder, session.manyHosts && session.host].filter(Boolean).join(" on ");
  const asleep = session.activity !== "stopped" && !session.wakeable;
  const button = item.firstChild;
  button.dataset.activity = session.activity;
  button.ariaPressed = String(session.chosen);
  button.title = `${session.id}\n${session.dir}`;
  button.replaceChildren(
    make("span.dot"),
    make("span.about", {},
      make("b", {}, session.name),
      make("small", {}, [WORDS[session.activity] ?? "Running", place].filter(Boolean).join(" · ")),
      (session.note || asleep) && make("small.note", {}, session.note || "Mail cannot wake it"),
      make("span.tags", {},
        session.pending && make("span.tag.high", {}, `${session.pending} pending`),
        ...session.roles.map((role) => make("span.tag", {}, role)),
      ),
    ),
  );
  return item;
}
