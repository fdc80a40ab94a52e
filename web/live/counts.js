// The counts of the questions' lines.

import { load, store } from "../common/stored.js";

/** For one of the service's streams, which keeps them itself. */
export class ServiceCounts {
  #counts = new Map(); // by query

  takeEvent({ query, counts }) {
    if (counts) this.#counts.set(query, counts);
  }

  of(id) {
    return this.#counts.get(id);
  }
}

/** For this tab's own stream. That ends with each reload, and the service's counts with it, so the browser counts. */
export class OwnCounts {
  #questions;
  #fileName;
  #tallies; // by query, `{subject, in, out}`

  constructor(questions, file) {
    [this.#questions, this.#fileName] = [questions, file?.name];
  }

  takeEvent({ type, query, direction }) {
    const tally = type === "crossing" && this.of(query);
    if (!tally) return;
    tally[direction]++;
    this.#store();
  }

  /** The counts start again when the line, or what is counted, changes. */
  of(id) {
    const { prompt, line } = this.#questions.find(id)?.accepted ?? {};
    if (!line || !this.#questions.streamId) return undefined;
    this.#tallies ??= new Map(load(this.#storageName, []));
    const subject = JSON.stringify([prompt, line, this.#fileName]);
    if (this.#tallies.get(id)?.subject !== subject) {
      this.#tallies.set(id, { subject, in: 0, out: 0 });
      this.#store();
    }
    return this.#tallies.get(id);
  }

  get #storageName() {
    return `counts/${this.#questions.streamId}`;
  }

  #store() {
    store(this.#storageName, [...this.#tallies].filter(([id]) => this.#questions.find(id)));
  }
}
