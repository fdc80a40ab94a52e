// The switch for the service's mode, and the words for whether a rule is armed.

import { element, setText } from "../common/dom.js";
import { every } from "../common/waiting.js";
import { request } from "../service/api.js";
import { sinceMs } from "../service/clock.js";
import { showFailure } from "../service/errors.js";

const POLL_MS = 1500;
const DAY_MS = 86400e3;

class Arming {
  /** The zone that rules' times are in, or "" until the service has said. */
  timezone = "";
  #switch = element("mode");
  #mode = null;
  #rules = [];
  #requests = 0; // only the newest one's reply is shown
  #turn = Promise.resolve(); // changes are sent one at a time, so that the last tap wins
  #unsent = 0;
  #following = null;

  constructor() {
    this.#switch.addEventListener("change", ({ target }) => this.#set(target.value));
  }

  /** Polls the service while the user is signed in. */
  follow(isSignedIn) {
    this.#following?.abort();
    this.#following = isSignedIn ? new AbortController() : null;
    if (isSignedIn) every(POLL_MS, this.#following.signal, () => this.refresh());
    else this.#switch.hidden = true;
  }

  async refresh() {
    const number = ++this.#requests;
    const reply = await request("arming").catch(() => null);
    if (number !== this.#requests || this.#unsent || !this.#following) return;
    [this.#mode, this.#rules, this.timezone] = [reply?.mode ?? this.#mode, reply?.rules ?? [], reply?.timezone ?? this.timezone];
    this.#switch.hidden = !this.#mode;
    for (const input of this.#switch.elements) input.checked = input.value === this.#mode;
  }

  /** Says in `node` whether a query's rule is armed. A rule that always is gets no words. */
  show(node, streamId, { id, alert } = {}) {
    const state = (alert?.during || alert?.modes) && this.#rules.find(({ stream, query }) => stream === streamId && query === id);
    node.className = `arming ${state?.armed ? "armed" : ""}`;
    setText(node, state ? this.#words(state, alert.modes) : "");
  }

  #words({ armed, until }, modes = []) {
    const when = until && this.#timeText(until);
    if (armed) return when ? `Armed until ${when}` : modes.includes(this.#mode) ? `Armed while the mode is ${nameOf(this.#mode)}` : "Armed";
    return `Not armed until ${[when, modes.length && `the mode is ${modes.map(nameOf).join(" or ")}`].filter(Boolean).join(", or ")}`;
  }

  /** Gives the time by the service's clock, as rules do, and names its zone if this device's clock differs. */
  #timeText(time) {
    const asUtc = new Date(`${time.slice(0, 19)}Z`);
    const day = -sinceMs(time) < DAY_MS ? "" : `${asUtc.toLocaleDateString("en", { weekday: "short", timeZone: "UTC" })} `;
    const isOurs = new Date(time) - asUtc === new Date(time).getTimezoneOffset() * 60e3;
    return `${day}${time.slice(11, 16)}${isOurs ? "" : ` (${this.timezone})`}`;
  }

  #set(mode) {
    this.#unsent++;
    this.#turn = this.#turn.then(async () => {
      const error = await request("mode", "PUT", { mode }).then(() => null, (failure) => failure);
      showFailure(element("mode-error"), error, error?.code === "storage_failed" ? "" : `The mode may not have changed to ${nameOf(mode)}.`);
      this.#unsent--;
      await this.refresh();
    });
  }
}

const nameOf = (mode) => mode[0].toUpperCase() + mode.slice(1);

export const arming = new Arming();
