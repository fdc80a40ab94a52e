// A result with its age, which runs on this browser's clock whether or not the service still answers.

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
    if (this.isSkipped) this.lastsMs = Infinity; // no further result comes while that lasts
  }

  get isSkipped() {
    return this.result.finish === "skipped";
  }

  /** Notes that the stream has been away since, so that the answer stays past when it is back. */
  outdate() {
    if (!this.isSkipped) this.lastsMs = -Infinity;
  }

  /** Whether the answer still stands for the present: its stream is live, and the next answer is not overdue. */
  isCurrent(isLive) {
    return isLive && Date.now() - this.takenAt < this.lastsMs;
  }

  /** Whether the answer may be shown without its age. On a busy machine even the newest one is not. */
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
