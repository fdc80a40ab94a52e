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
