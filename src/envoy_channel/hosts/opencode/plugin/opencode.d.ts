// The part of OpenCode's plugin API that the two halves use, as of 1.19.5.

export type Result<T = unknown> = { data?: T; error?: unknown };
type Session = { parentID?: string };
type McpServer = { type?: string; command?: string[]; environment?: Record<string, string> };
type Config = { mcp?: Record<string, McpServer>; permission?: string | Record<string, unknown> };

export type ServerInput = {
  client: { session: { get(request: { path: { id: string } }): Promise<Result<Session>> } };
};

export type ServerHooks = {
  config(config: Config): Promise<void>;
  event(input: { event: { type: string; properties: { sessionID?: string } } }): Promise<void>;
  "tool.execute.before"(
    call: { tool: string; sessionID: string },
    output: { args: Record<string, string> },
  ): Promise<void>;
  "shell.env"(call: { sessionID?: string }, output: { env: Record<string, string> }): Promise<void>;
};

export type TuiApi = {
  client: {
    app: { agents(): Promise<Result> };
    permission: { reply(params: object): Promise<Result> };
    session: {
      create(params: object): Promise<Result>;
      promptAsync(params: object): Promise<Result>;
    };
  };
  event: {
    on(type: string, handler: (event: { properties: { sessionID?: string } }) => void): void;
  };
  lifecycle: { onDispose(handler: () => void): void };
  renderer: { currentRenderBuffer?: { getRealCharBytes(withLineBreaks: boolean): Uint8Array } };
  route: {
    current: { name: string; params?: { sessionID?: string } };
    navigate(name: string, params: object): void;
  };
  state: {
    ready: boolean;
    config?: Config;
    session: { get(id: string): Session | undefined; status(id: string): unknown };
  };
};
