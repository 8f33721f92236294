#!/usr/bin/env node
// Starts the binary in this platform's package. Only interactive commands use this launcher:
// `setup` gives the hooks and the service the path of the binary.

const { spawn } = require("node:child_process");

/** @type {(message: string) => never} */
const exitWithError = (message) => {
  console.error(`context-watch: ${message}`);
  process.exit(1);
};

/** @returns {string} */
function findBinary() {
  const packageName = `@context-watch/${process.platform}-${process.arch}`;
  try {
    return require.resolve(`${packageName}/context-watch${process.platform === "win32" ? ".exe" : ""}`);
  } catch {
    return exitWithError(
      packageName in require("./package.json").optionalDependencies
        ? `the package ${packageName} is missing. Install again, with optional dependencies.`
        : `there is no build for ${process.platform} on ${process.arch}. Build it from source, with cargo.`,
    );
  }
}

const child = spawn(findBinary(), process.argv.slice(2), { stdio: "inherit" });
for (const signal of /** @type {const} */ (["SIGINT", "SIGTERM", "SIGHUP"])) {
  // A Windows console signals the child directly, and `kill` would end it without cleanup.
  process.on(signal, () => process.platform === "win32" || child.kill(signal));
}
child.on("error", (error) => exitWithError(error.message));
child.on("exit", (code, signal) => {
  process.exitCode = code ?? 1;
  if (signal) {
    process.removeAllListeners(signal).kill(process.pid, signal);
  }
});
