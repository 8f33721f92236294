import type { CompactEvent, CompactResult, EngineInterface, On } from "claude-code";

import { COMMAND } from "./command.ts";
import { selectLastExchanges } from "./exchanges.ts";

/** The longest time for which a compaction waits for the decision of the hook command. */
const DECISION_TIMEOUT_MS = 3_000;
const DEFAULT_TIMEOUT_MS = 60_000;

/** Permission to make one side request. `ticket` identifies it in the reply. */
type SideRequestGrant = { prompt: string; ticket: unknown };

/** The JSON of the last compaction limit that was sent to the hook command. */
let lastLimitReport = "";
/** The conversation's last model request, whose cached prefix a side request reuses. */
let lastRequest: { session: string; model: string; sentAt: number; usage: unknown } | undefined;
/** The result of a side request, until the hook command has received it. After Esc, its handler can run no process. */
let pendingReply: object | undefined;

/** Resolves when all side requests that responses have started so far are complete. */
let responseHandlers: Promise<unknown> = Promise.resolve();
/** The number of model requests of the main conversation. */
let stepCount = 0;
/** The session for which the client has started to precompute a summary. */
let precomputedSessionId: string | undefined;
/** True while a compaction that this plugin has started is queued or running. */
let isOwnCompaction = false;
/** False under managed settings, where the client does not send `session.compact` to this plugin. */
let receivesCompactionEvents = false;

const ignoreError = () => undefined;

/** Runs the hook command with `input` as JSON on stdin, and returns its stdout. */
async function runHookCommand($: EngineInterface, input: object, timeoutMs = DEFAULT_TIMEOUT_MS): Promise<string> {
  const result = await $.process.run(COMMAND, { stdin: JSON.stringify(input), timeoutMs });
  return result.stdout;
}

/** Sends the client's compaction limit for `model` to the hook command, if it has changed. `null` means disabled. */
async function reportCompactionLimit($: EngineInterface, model: string): Promise<void> {
  const usage = await $.session.usage({ breakdown: "summary" });
  const breakdown = usage.context.breakdown;
  const limit = breakdown?.isAutoCompactEnabled === false ? null : breakdown?.autoCompactThreshold;
  // The interface is in early access, so a value of another type is ignored.
  if (limit !== null && !(typeof limit === "number" && limit > 0)) return;
  const session_id = await $.session.id();
  const input = { hook_event_name: "ContextWatchLine", session_id, model: { id: model }, line: limit };
  if (JSON.stringify(input) === lastLimitReport) return;
  lastLimitReport = JSON.stringify(input);
  await runHookCommand($, input);
}

async function sendPendingReply($: EngineInterface, timeoutMs = DEFAULT_TIMEOUT_MS): Promise<void> {
  const reply = pendingReply;
  if (reply) await runHookCommand($, reply, timeoutMs);
  if (pendingReply === reply) pendingReply = undefined;
}

/** Asks the hook command whether to make a side request. The occasion `line` means that the limit may be near. */
async function offerSideRequest(
  $: EngineInterface,
  occasion: "line" | "compaction",
): Promise<SideRequestGrant | undefined> {
  const session_id = await $.session.id();
  await sendPendingReply($, DECISION_TIMEOUT_MS);
  if (lastRequest?.session !== session_id) return undefined;
  const offer = { occasion, last: lastRequest, model: await $.session.model() };
  const input = { hook_event_name: "ContextWatchOffer", session_id, offer };
  const stdout = await runHookCommand($, input, DECISION_TIMEOUT_MS);
  return stdout ? JSON.parse(stdout) : undefined;
}

async function runSideRequest($: EngineInterface, grant: SideRequestGrant): Promise<void> {
  const session_id = await $.session.id();
  let result: unknown;
  try {
    result = await $.model.fork({ prompt: grant.prompt });
  } finally {
    pendingReply = { hook_event_name: "ContextWatchReply", session_id, ending: { ticket: grant.ticket, result } };
    await sendPendingReply($);
  }
}

/** Records the model request that was sent at `sentAt`, and makes a side request if the hook command grants one. */
async function handleResponse($: EngineInterface, sentAt: number, usage: unknown): Promise<void> {
  lastRequest = { session: await $.session.id(), model: await $.session.model(), sentAt, usage };
  const grant = await offerSideRequest($, "line");
  if (grant) await runSideRequest($, grant);
}

/** Returns the conversation after an instant compaction, or `undefined` if the client must compact as usual. */
async function compactInstantly($: EngineInterface, event: CompactEvent): Promise<CompactResult | undefined> {
  if (event.instructions?.trim()) return undefined;
  const lastExchanges = selectLastExchanges(event.messages);
  if (!lastExchanges) return undefined;
  const input = { hook_event_name: "ContextWatchCompaction", session_id: await $.session.id() };
  const stdout = await runHookCommand($, input, DECISION_TIMEOUT_MS);
  const placeholder = stdout ? JSON.parse(stdout).placeholder : undefined;
  if (typeof placeholder !== "string") return undefined;
  return { messages: [{ role: "user", text: placeholder, toolUses: [] }, ...lastExchanges] };
}

/** Starts a compaction if the hook command asks for one, and no new turn has started since the last one ended. */
async function handleTurnEnd($: EngineInterface): Promise<void> {
  const stepCountAtTurnEnd = stepCount;
  await responseHandlers;
  const input = { hook_event_name: "ContextWatchTurnEnd", session_id: await $.session.id() };
  const stdout = await runHookCommand($, input);
  if (!stdout || !JSON.parse(stdout).shouldCompact || stepCount !== stepCountAtTurnEnd || isOwnCompaction) return;
  isOwnCompaction = true;
  try {
    // `$.session.compact` would bypass this plugin's handler, and request a summary.
    await $.command.run({ command: "compact" });
  } finally {
    isOwnCompaction = false;
  }
}

export function register(on: On): void {
  // The limit is read at each model request, as the client may report another value at the start of a session.
  on("turn.step", async function* ($, event, next) {
    if (event.agentId !== undefined) return yield* next(event);
    // This is not awaited, so it can neither delay the request nor fail it.
    reportCompactionLimit($, event.model).catch(ignoreError);
    stepCount += 1;
    const sentAt = Date.now();
    const result = yield* next(event);
    const usage = result?.usage;
    try {
      // A timer callback keeps running after this handler has returned.
      if (usage) {
        $.clock.after(0, () => {
          responseHandlers = Promise.all([responseHandlers, handleResponse($, sentAt, usage).catch(ignoreError)]).then(
            ignoreError,
          );
        });
      }
    } catch {
      // A failure to schedule the callback must not fail the model request.
    }
    return result;
  });

  // The client withholds this event under the same policy as `session.compact`.
  on("classic.Stop", (_, event, next) => {
    receivesCompactionEvents = true;
    return next(event);
  });

  on("turn.complete", async ($, event, next) => {
    const result = await next(event);
    // Without the `session.compact` handler, a compaction would make the user wait for a summary.
    if (receivesCompactionEvents && event.agentId === undefined && event.reason === "answer") {
      $.clock.after(0, () => void handleTurnEnd($).catch(ignoreError));
    }
    return result;
  });

  on("session.compact", async ($, event, next) => {
    if (event.agentId !== undefined) return next(event);
    const sessionId = await $.session.id();
    if (event.trigger === "precompute") {
      precomputedSessionId = sessionId;
      return next(event);
    }
    let result = await compactInstantly($, event).catch(ignoreError);
    // The user did not ask for this compaction, and must not wait for a summary.
    if (!result && isOwnCompaction && event.trigger === "manual" && !event.instructions) {
      return { skip: "context-watch cannot compact this conversation without a summary" };
    }
    if (!result) {
      // A precomputed summary leaves no time for a side request. Otherwise the two run concurrently.
      const isPrecomputed = precomputedSessionId === sessionId && !event.instructions;
      const grant = isPrecomputed ? undefined : await offerSideRequest($, "compaction").catch(ignoreError);
      if (grant) runSideRequest($, grant).catch(ignoreError);
      result = await next(event);
    }
    if (result?.skip === undefined) {
      lastRequest = undefined;
      precomputedSessionId = undefined;
    }
    return result;
  });
}
