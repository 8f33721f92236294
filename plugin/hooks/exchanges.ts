import type { Message } from "claude-code";

const MAX_EXCHANGE_COUNT = 3;
/** Earlier exchanges are included only within this total number of characters. */
const TARGET_LENGTH = 40_000;
/** A larger last exchange would fill too much of the new context, so the client summarizes it. */
const MAX_LENGTH = 400_000;

function measureLength(message: Message): number {
  const inputLengths = message.toolUses.map((call) => JSON.stringify(call.input).length);
  const resultLengths = (message.toolResults ?? []).map((result) => result.text.length);
  return [...inputLengths, ...resultLengths].reduce((sum, length) => sum + length, message.text.length);
}

/**
 * Returns the last exchanges of `messages`, or `undefined` if not even one can be kept.
 *
 * An exchange starts at a model response, and includes the call of each of its tool results.
 */
export function selectLastExchanges(messages: readonly Message[]): readonly Message[] | undefined {
  const missingCallIds = new Set<string>();
  let startIndex: number | undefined;
  let exchangeCount = 0;
  let totalLength = 0;
  for (let index = messages.length - 1; index > 0 && exchangeCount < MAX_EXCHANGE_COUNT; index -= 1) {
    const message = messages[index];
    totalLength += measureLength(message);
    if (totalLength > (exchangeCount === 0 ? MAX_LENGTH : TARGET_LENGTH)) break;
    for (const result of message.toolResults ?? []) missingCallIds.add(result.tool_use_id);
    for (const call of message.toolUses) missingCallIds.delete(call.tool_use_id);
    const startsResponse = message.role === "assistant" && messages[index - 1].role === "user";
    if (startsResponse && missingCallIds.size === 0) {
      startIndex = index;
      exchangeCount += 1;
    }
  }
  return startIndex === undefined ? undefined : messages.slice(startIndex);
}
