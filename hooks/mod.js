// Runs inside Claude Code. It tells the session's server what happens there, and carries out the
// orders in each answer. It decides nothing: the rules, and the records that cross the socket, are
// in src/envoy_channel/hosts/claude_code/mod/.

/**
 * @typedef {import("claude-code").EngineInterface} Engine
 * @typedef {import("claude-code").On} On
 * @typedef {object} Orders
 * @property {string} [note] For the model, with its next request.
 * @property {string} [line] For the person.
 * @property {string} [wake] A prompt that starts a turn.
 * @property {string} [status] The status line; empty to remove it.
 * @property {string[]} [find] Tell the event again, with where the conversation has each.
 * @property {boolean} [peers] Tell the event again, with the names that Claude Code can reach.
 * @property {boolean} [again] Tell the event again: the answer is not there yet.
 * @property {boolean} [decided] The person has answered the permission prompt.
 * @property {string} [result] What the event asked for.
 * @property {string} [remark] What the model should read after a tool's result.
 */

/** Events whose answer may take long. For any other, a frozen server must not hold up the turn. */
const SLOW = ["poll", "permission", "send", "list", "command"];
const NO_SERVER = "Envoy's server is not running. Reconnect envoy in /mcp.";

let addressFile = "";
let socketPath = "";
let wasConnected = false;
let waking = false;
/** Goes with every event. */
const state = { status: "idle", mode: "", changes: 0 };
/**
 * Each SendMessage under way, and what came of it.
 * @type {Map<string, {agents: Promise<import("claude-code").AgentInfo[]>, orders?: Orders}>}
 */
const sends = new Map();

/**
 * Undefined if the server cannot be reached.
 * @param {Engine} $ @param {string} event @param {object} [facts]
 * @returns {Promise<Orders | undefined>}
 */
async function tell($, event, facts = {}) {
  /** @type {Orders} */
  let orders;
  try {
    socketPath ||= await $.fs.read(addressFile);
    const body = JSON.stringify({ ...facts, ...state, event });
    const timeoutMs = SLOW.includes(event) ? 600_000 : 3000;
    const options = { method: "POST", body, socketPath, timeoutMs };
    orders = JSON.parse((await $.http.fetch("http://envoy/", options)).text);
  } catch {
    socketPath = "";
    return undefined;
  }
  try {
    const more = await obey($, orders);
    return more ? tell($, event, { ...facts, ...more }) : orders;
  } catch (error) {
    await tell($, "failed", { reason: String(error), unwritten: orders.note !== undefined });
    return undefined;
  }
}

/**
 * Returns the further facts that the orders ask for, if any.
 * @param {Engine} $ @param {Orders} orders
 */
async function obey($, orders) {
  if (orders.note) {
    const content = [{ type: /** @type {const} */ ("text"), text: orders.note }];
    const { deny } = await $.session.append({ message: { type: "user", content } });
    if (deny) throw new Error(deny);
  }
  if (orders.wake) void wake($, orders.wake, orders.line);
  else if (orders.line) $.ui.log(orders.line);
  if (orders.status !== undefined) $.ui.status(orders.status || undefined);
  if (orders.find) return { found: await find($, orders.find) };
  if (orders.peers)
    return { peers: await $.tool.call({ tool: "ListAgents" }).then(namesIn, () => []) };
  return orders.again ? {} : undefined;
}

/**
 * The line is drawn afterwards, so that it does not hold up the model's request.
 * @param {Engine} $ @param {string} text @param {string} [line]
 */
async function wake($, text, line) {
  try {
    waking = true;
    const { drop } = await $.prompt.submit({ text, wait: false }).finally(() => {
      waking = false;
    });
    if (line) $.ui.log(line);
    await tell($, "entered", { dropped: drop !== undefined });
  } catch (error) {
    await tell($, "failed", { reason: String(error) });
  }
}

/**
 * Where each text is: before the model's latest message, after it, or nowhere.
 * @param {Engine} $ @param {string[]} texts
 */
async function find($, texts) {
  const messages = await $.session.messages({ as: "api", last: 100 });
  const end = messages.findLastIndex(({ role }) => role === "assistant") + 1;
  const before = JSON.stringify(messages.slice(0, end));
  const after = JSON.stringify(messages.slice(end));
  /** @param {string} it */
  const place = (it) => (before.includes(it) ? "before" : after.includes(it) ? "after" : "nowhere");
  return Object.fromEntries(texts.map((it) => [it, place(JSON.stringify(it).slice(1, -1))]));
}

/** @param {import("claude-code").ToolCallResult<"ListAgents">} listed */
function namesIn(listed) {
  const sections = listed.deny === undefined && !listed.isError ? listed.result.sections : [];
  return (sections ?? []).flatMap(({ rows }) => rows.map((row) => row.name ?? ""));
}

/**
 * Waits for orders for as long as the mod lives.
 * @param {Engine} $
 */
async function listen($) {
  for (let failures = 0; ; failures++) {
    const { transcriptPath } = await $.session.info();
    const hook = {
      session_id: await $.session.id(),
      transcript_path: transcriptPath,
      cwd: await $.session.cwd(),
    };
    const { version } = await $.session.version();
    if (await tell($, "hello", { hook, version })) {
      wasConnected = true;
      failures = 0;
      while (await tell($, "poll"));
    }
    if (wasConnected && failures === 10) $.ui.status(NO_SERVER);
    await $.clock.sleep(Math.min(50 * failures, 3000));
  }
}

/**
 * A settings hook's input, without the prompts and tool results in it.
 * @param {{[field: string]: unknown}} input
 */
function brief({ prompt, tool_calls, ...hook }) {
  return { hook };
}

/** @param {On} on */
function carryMail(on) {
  on("classic.SessionStart", async ($, e, next) => {
    const result = await next(e);
    await tell($, "hook", brief(e));
    return result;
  });
  // A wake-up tells the server nothing new, and is quicker without this.
  on("classic.UserPromptSubmit", { source: ["user", "sdk"] }, ($, e, next) => {
    void tell($, "hook", brief(e));
    return next(e);
  });
  on("classic.PostToolBatch", async ($, e, next) => {
    const result = await next(e);
    await tell($, "hook", brief(e));
    return result;
  });
  on("prompt.submit", async ($, e, next) => {
    await tell($, "prompt", { origin: e.origin.kind, during_turn: e.turnId !== undefined });
    let dropped = true;
    try {
      const result = await next(e);
      dropped = result.drop !== undefined;
      return result;
    } finally {
      void tell($, "entered", { dropped });
    }
  });
  on("command.run", async ($, e, next) => {
    const result = await next(e);
    void tell($, "input", { origin: e.origin.kind });
    return result;
  });
  on("turn.start", async ($, e, next) => {
    await tell($, "turn.start", { agent_id: e.agentId, id: e.turnId });
    return next(e);
  });
  on("turn.complete", async ($, e, next) => {
    const { agentId, turnId, reason, answer } = e;
    await tell($, "turn.complete", { agent_id: agentId, id: turnId, reason, text: answer });
    return next(e);
  });
  on("session.end", async ($, e, next) => {
    await tell($, "end");
    return next(e);
  });
}

/**
 * Asks over Claude Code's own pipe to the server, since another process could hold the socket.
 * @param {Engine} $ @param {string} id
 */
async function decisionOn($, id) {
  const envoy = await $.mcp.connect("envoy");
  if (!envoy.isConnected) return undefined;
  const { content } = await $.mcp.call(envoy.server, "envoy_whoami", { decision_on: id });
  return content[0]?.text;
}

/** @param {On} on */
function serveThePerson(on) {
  on("classic.PermissionRequest", async ($, e, next) => {
    const result = await next(e);
    if (result.decision) return result;
    const request = { id: crypto.randomUUID(), tool: e.tool_name, tool_input: e.tool_input };
    const orders = await tell($, "permission", request);
    if (!orders?.decided) return result;
    const behavior = await decisionOn($, request.id).catch(() => undefined);
    if (behavior === "allow") return { ...result, decision: { behavior } };
    if (behavior === "deny") return { ...result, decision: { behavior } };
    return result;
  });
  // The plugin's skill of that name holds /envoy, and still gets what the server leaves alone.
  on("command.run", { command: "claude-envoy:envoy" }, async ($, e, next) => {
    const orders = await tell($, "command", { text: e.args, origin: e.origin.kind });
    const text = orders ? orders.result : NO_SERVER;
    return text ? { text, isTextDisplayOnly: true } : next(e);
  });
  on("command.describe", { command: "claude-envoy:envoy" }, async (_, e, next) => ({
    ...(await next(e)),
    description: "Sessions, pending mail and open asks",
    argumentHint: "[send NAME TEXT]",
  }));
}

/** @param {On} on */
function joinMessaging(on) {
  // Whom Claude Code lets a session write to depends on both sides' permission modes.
  on("state.set", { plugin: "engine", key: "mode" }, async ($, e, next) => {
    state.mode = String(e.value);
    state.changes++;
    if (wasConnected) await tell($, "state");
    return next(e);
  });
  on("tool.call", { tool: "SendMessage" }, async ($, e, next) => {
    if (e.agentId !== undefined || e.notify_when_idle) return next(e);
    const key = JSON.stringify([e.to, e.message]);
    sends.set(key, { agents: $.agent.list() });
    const result = await next(e);
    const { result: message, remark } = sends.get(key)?.orders ?? {};
    sends.delete(key);
    if (message) return { result: { success: true, message } };
    return remark && result.deny === undefined
      ? { ...result, context: [...(result.context ?? []), remark] }
      : result;
  });
  // Claude Code raises this only for a call that its permission rules have let through.
  on("session.send", async ($, e, next) => {
    const send = sends.get(JSON.stringify([e.to, e.text]));
    if (e.agentId !== undefined || !send) return next(e);
    const agents = (await send.agents).flatMap((agent) => [agent.id, agent.name ?? ""]);
    send.orders = await tell($, "send", { to: e.to, text: e.text, agents });
    return send.orders?.result ? { isDelivered: true } : next(e);
  });
  on("tool.call", { tool: "ListAgents" }, async ($, e, next) => {
    const result = await next(e);
    if (e.agentId !== undefined || result.deny !== undefined) return result;
    const remark = (await tell($, "list", { peers: namesIn(result) }))?.remark;
    return remark ? { ...result, context: [...(result.context ?? []), remark] } : result;
  });
}

/** @type {import("claude-code").Register} */
export const register = (on) => {
  // This is `session.state`. A Claude Code that lacks an event refuses a module that names it.
  on("session.*", { status: ["busy", "waiting", "idle"] }, async ($, e, next) => {
    if ("status" in e) Object.assign(state, { status: e.status });
    state.changes++;
    // The end of a wake-up tells the same, without competing with the model's request.
    if (wasConnected && !(waking && state.status === "busy")) await tell($, "state");
    return next(e);
  });
  on("session.start", async ($, e, next) => {
    try {
      const env = await $.process.hookEnv();
      const script = `${env.CLAUDE_PLUGIN_ROOT}/hooks/envoy-hook.sh`;
      addressFile = (await $.process.run([script, "address"], { env })).stdout;
      state.mode = (await $.state.get({ plugin: "engine", key: "mode" })).value ?? "";
    } catch {
      return next(e); // This Claude Code is too old, and the shell hooks carry the mail.
    }
    if (!addressFile) return next(e);
    joinMessaging(on);
    // A request that is still open would keep `claude -p` from exiting.
    if (e.isInteractive) {
      carryMail(on);
      serveThePerson(on);
      $.clock.after(0, () => listen($));
    }
    return next(e);
  });
};
