// The half that runs in OpenCode's server. It adds Envoy's MCP server, and says which session
// makes each call, since OpenCode does not. From the first call on it also passes on the events
// that show what the model was given, for `opencode run` and other sessions with no terminal.

import { randomUUID } from "node:crypto";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { link } from "./link.js";

const STARTER = fileURLToPath(new URL("start.sh", import.meta.url));
const OUR_TOOL = /^envoy_(envoy_|slack_post$)/;
const EVIDENCE = /^(session\.(status|error)|message\.(updated|removed|part\.updated))$/;

/** @param {import("./opencode.js").ServerInput} input */
async function server({ client }) {
  const path = join(tmpdir(), `envoy-${randomUUID().slice(0, 13)}`, "socket");
  /** @type {import("node:net").Socket | undefined} */
  let socket;
  let called = false;

  function open() {
    socket = link(path, () => {
      socket = undefined;
    });
    socket?.resume().unref();
  }

  /** @param {string} id @returns {Promise<string>} */
  async function rootOf(id) {
    const parent = (await client.session.get({ path: { id } })).data?.parentID;
    return parent ? rootOf(parent) : id;
  }

  /** @type {import("./opencode.js").ServerHooks} */
  const hooks = {
    async config(config) {
      config.mcp ??= {};
      config.mcp.envoy = {
        type: "local",
        command: ["/bin/sh", STARTER, "server"],
        ...config.mcp.envoy,
        environment: { ...config.mcp.envoy?.environment, ENVOY_OPENCODE_SOCKET: path },
      };
      // A later rule wins, so any of the person's own that covers the tool still decides.
      if (typeof config.permission !== "string") {
        config.permission = { envoy_slack_post: "ask", ...config.permission };
      }
    },
    async event({ event: { type, properties } }) {
      if (!called || !EVIDENCE.test(type)) return;
      if (!socket) open();
      socket?.write(`${JSON.stringify({ event: type, properties, root: properties.sessionID })}\n`);
    },
    async "tool.execute.before"({ tool, sessionID }, { args }) {
      if (!OUR_TOOL.test(tool)) return;
      called = true;
      args.caller = await rootOf(sessionID);
      if (args.caller !== sessionID) args.caller += " subagent";
    },
    async "shell.env"({ sessionID }, { env }) {
      if (sessionID) env.ENVOY_OPENCODE_SESSION = await rootOf(sessionID);
    },
  };
  return hooks;
}

export default { id: "envoy", server };
