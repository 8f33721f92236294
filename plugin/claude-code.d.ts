// The part of Claude Code's module interface that the plugin uses. `claude plugin validate` checks against all of it.
declare module "claude-code" {
  export interface EngineInterface {
    session: {
      id(): Promise<string>;
      model(): Promise<string>;
      usage(options: { breakdown: "summary" }): Promise<{
        context: { breakdown?: { autoCompactThreshold?: number; isAutoCompactEnabled: boolean } };
      }>;
    };
    model: { fork(request: { prompt: string }): Promise<unknown> };
    command: { run(request: { command: string }): Promise<unknown> };
    clock: { after(ms: number, callback: () => void): unknown };
    process: {
      run(command: readonly string[], options: { stdin: string; timeoutMs: number }): Promise<{ stdout: string }>;
    };
  }

  type StepEvent = { model: string; agentId?: string };
  type StepStream = AsyncGenerator<unknown, { usage: unknown } | undefined>;
  type TurnCompleteEvent = { reason: string; agentId?: string };
  export type Message = {
    role: "user" | "assistant";
    text: string;
    toolUses: { tool_use_id: string; input: unknown }[];
    toolResults?: { tool_use_id: string; text: string }[];
  };
  export type CompactEvent = { trigger: string; agentId?: string; instructions?: string; messages: readonly Message[] };
  export type CompactResult = { skip?: string; messages?: readonly Message[] };
  type Handler<Event, Result> = ($: EngineInterface, event: Event, next: (event: Event) => Result) => Result;

  export interface On {
    (event: "turn.step", handler: Handler<StepEvent, StepStream>): void;
    (event: "classic.Stop", handler: Handler<unknown, Promise<unknown>>): void;
    (event: "turn.complete", handler: Handler<TurnCompleteEvent, Promise<unknown>>): void;
    (event: "session.compact", handler: Handler<CompactEvent, Promise<CompactResult | undefined>>): void;
  }
}
