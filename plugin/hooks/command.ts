// `hooks install` writes the full command in place of this file.
export const COMMAND: readonly string[] = ["context-watch", "hook"];
