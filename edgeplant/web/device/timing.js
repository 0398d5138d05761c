// Times calls in batches, since a browser's clock may move in steps of a whole millisecond.

/** @typedef {() => Promise<{engineMs: number}>} Call */
/** @typedef {{calls: number[], whole_ms: number[], engine_ms: number[]}} Batches Each batch's calls, and their sums. */

const STEPS_IN_BATCH = 50; // of the clock, so that a batch is read to 2%
const LONGEST_BATCH_MS = 1000;
const MOST_BATCHES = 20_000; // of one bundle, which bounds the answer's size
const WINDOW_MS = 250;
const REWARM_MS = 20; // before each window, since another bundle has had the caches
const WARM_UP_ROUND_MS = 100;
const LEAST_WARM_UP_ROUNDS = 3;
const MOST_WARM_UP_MS = 3000;
const STILL_FASTER = 0.97;

/**
 * Give the calls short windows in turn. Their order rotates, so that a change in the phone's state falls on all alike.
 * @param {Call[]} calls
 * @param {number} seconds for each
 * @param {(done: number) => void} onProgress
 */
export async function timeInTurns(calls, seconds, onProgress) {
  const stepMs = clockStepMs();
  const totalMs = 1000 * seconds;
  const batchMs = Math.max(Math.min(STEPS_IN_BATCH * stepMs, LONGEST_BATCH_MS), totalMs / MOST_BATCHES);
  for (const call of calls) {
    await warmUp(call, () => onProgress(0));
  }
  /** @type {Batches[]} */
  const batches = calls.map(() => ({ calls: [], whole_ms: [], engine_ms: [] }));
  const spentMs = calls.map(() => 0);
  for (let turn = 0; Math.min(...spentMs) < totalMs; turn++) {
    const dueMs = Math.min((turn + 1) * WINDOW_MS, totalMs);
    for (let offset = 0; offset < calls.length; offset++) {
      const index = (turn + offset) % calls.length;
      if (calls.length > 1 && spentMs[index] < dueMs) {
        await runBatch(calls[index], REWARM_MS);
      }
      while (spentMs[index] < dueMs) {
        const { count, wholeMs, engineMs } = await runBatch(calls[index], batchMs);
        batches[index].calls.push(count);
        batches[index].whole_ms.push(wholeMs);
        batches[index].engine_ms.push(engineMs);
        spentMs[index] += wholeMs;
      }
      onProgress(dueMs / totalMs);
    }
  }
  return { stepMs, batches };
}

/** The least step of `performance.now` that shows, in a few tries. */
function clockStepMs() {
  let least = Infinity;
  for (let tries = 0; tries < 5; tries++) {
    const start = performance.now();
    let now = start;
    while (now === start) {
      now = performance.now();
    }
    least = Math.min(least, now - start);
  }
  return least;
}

/**
 * A browser compiles hot code again in the background, so this goes on until the calls stop getting faster.
 * @param {Call} call
 * @param {() => void} onRound
 */
async function warmUp(call, onRound) {
  const start = performance.now();
  let fastestMs = Infinity;
  for (let round = 1; ; round++) {
    const { count, wholeMs } = await runBatch(call, WARM_UP_ROUND_MS);
    onRound();
    const hasSettled = wholeMs / count > STILL_FASTER * fastestMs || performance.now() - start > MOST_WARM_UP_MS;
    if (round >= LEAST_WARM_UP_ROUNDS && hasSettled) {
      return;
    }
    fastestMs = Math.min(fastestMs, wholeMs / count);
  }
}

/**
 * Call until so much time has passed. A coarse clock reads one call's engine time wrongly, but not the sum of many.
 * @param {Call} call
 * @param {number} leastMs
 */
async function runBatch(call, leastMs) {
  const start = performance.now();
  const batch = { count: 0, wholeMs: 0, engineMs: 0 };
  while (batch.wholeMs < leastMs) {
    batch.engineMs += (await call()).engineMs;
    batch.count++;
    batch.wholeMs = performance.now() - start;
  }
  return batch;
}
