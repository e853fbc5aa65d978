// The half that runs in each terminal. It tells Envoy's server what is on the screen, passes on
// OpenCode's events, and makes the calls that the server asks for. The rules are in ../route.py.

import { createInterface } from "node:readline";
import { link } from "./link.js";

const EVENTS = [
  "session.created",
  "session.updated",
  "session.status",
  "session.error",
  "message.updated",
  "message.removed",
  "message.part.updated",
  "permission.asked",
  "permission.replied",
  "question.asked",
  "question.replied",
  "question.rejected",
];

/** @param {import("./opencode.js").TuiApi} api */
async function tui(api) {
  /** @type {import("node:net").Socket | undefined} */
  let socket;
  /** @type {string | null | undefined} */
  let reported;

  /** @param {object} message */
  const send = (message) => socket?.write(`${JSON.stringify(message)}\n`);

  /** @param {string} id @returns {string} */
  function rootOf(id) {
    const parent = api.state.session.get(id)?.parentID;
    return parent ? rootOf(parent) : id;
  }

  /** A session's id, "" for the start screen, or null for any other. */
  function onScreen() {
    const { name, params } = api.route.current;
    if (name === "session" && params?.sessionID) return rootOf(params.sessionID);
    return name === "home" ? "" : null;
  }

  /** @type {Record<string, (params: any) => Promise<import("./opencode.js").Result>>} */
  const calls = {
    agents: () => api.client.app.agents(),
    create: () => api.client.session.create({}),
    reply: (params) => api.client.permission.reply(params),
    prompt: async (params) =>
      onScreen() === params.sessionID
        ? api.client.session.promptAsync(params)
        : { error: "the session has left the screen" },
    show: async ({ sessionID }) => {
      if (onScreen() === "") api.route.navigate("session", { sessionID });
      return {};
    },
    look: async ({ sessionID }) => ({
      data: {
        session: api.state.session.get(sessionID),
        status: api.state.session.status(sessionID),
        screen: new TextDecoder().decode(api.renderer.currentRenderBuffer?.getRealCharBytes(true)),
      },
    }),
  };

  /** @param {string} line */
  async function answer(line) {
    const { id, call, params } = JSON.parse(line);
    try {
      const { data, error } = await calls[call](params);
      send({ id, data, error });
    } catch (error) {
      send({ id, error: String(error) });
    }
  }

  function open() {
    const path = api.state.config?.mcp?.envoy?.environment?.ENVOY_OPENCODE_SOCKET;
    if (!path) return;
    reported = undefined;
    socket = link(path, () => {
      socket = undefined;
    });
    if (!socket) return;
    createInterface({ input: socket })
      .on("line", answer)
      .on("error", () => {});
  }

  function reportScreen() {
    if (!socket || onScreen() === reported) return;
    reported = onScreen();
    send({ screen: reported });
  }

  for (const event of EVENTS) {
    api.event.on(event, ({ properties }) => {
      reportScreen();
      send({ event, properties, root: rootOf(properties.sessionID ?? "") });
    });
  }
  const timer = setInterval(() => {
    if (!socket && api.state.ready) open();
    reportScreen();
  }, 200);
  api.lifecycle.onDispose(() => {
    clearInterval(timer);
    socket?.destroy();
  });
}

export default { id: "envoy", tui };
