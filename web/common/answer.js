// A result with its age. The age follows this browser's clock, so it grows even if the service is away.

import { age, answerText } from "./words.js";

const PATIENCE_MS = 10e3;
const RECENT_MS = 5000;

export class Answer {
  /** `ageMs` is how old the result's frame is now. */
  constructor(result, query, ageMs) {
    this.result = result;
    this.words = answerText(result, query);
    this.takenAt = Date.now() - ageMs;
    this.lastsMs = PATIENCE_MS + 2 * result.latency_ms.total + 1000 / (query.max_fps ?? Infinity);
    if (this.isSkipped) this.lastsMs = Infinity; // a skipped query sends no more results until it runs again
  }

  get isSkipped() {
    return this.result.finish === "skipped";
  }

  /** Marks the answer as old after an outage, so that it is not shown as current when the stream is back. */
  outdate() {
    if (!this.isSkipped) this.lastsMs = -Infinity;
  }

  /** Whether the answer is current: its stream is live, and the next answer is not overdue. */
  isCurrent(isLive) {
    return isLive && Date.now() - this.takenAt < this.lastsMs;
  }

  /** Whether the answer is new enough to be shown without its age. On a busy machine even the newest may not be. */
  get isRecent() {
    return Date.now() - this.takenAt < RECENT_MS;
  }

  text(isLive) {
    return (this.isCurrent(isLive) ? "" : "Was: ") + this.words;
  }

  get ageText() {
    return this.isSkipped ? "" : age(Date.now() - this.takenAt);
  }
}
