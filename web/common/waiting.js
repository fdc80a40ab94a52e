// Pauses, and loops that wait.

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Resolves to true once the condition holds, or to false when the time is up. */
export async function until(condition, limitMs = Infinity) {
  const deadline = performance.now() + limitMs;
  while (!condition()) {
    if (performance.now() > deadline) return false;
    await sleep(50);
  }
  return true;
}

/** Does the work now, and again after each pause, until the signal aborts. */
export async function every(pauseMs, signal, work) {
  while (!signal.aborted) {
    await work();
    await sleep(pauseMs);
  }
}
