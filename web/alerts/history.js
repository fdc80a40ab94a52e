// Holds the alerts that have been fetched for one set of filters, newest first.

import { csvLink } from "../history/downloads.js";
import { request } from "../service/api.js";

const PAGE = 24;

export class AlertHistory {
  alerts = [];
  /** Alerts that have come since the list was fetched, and are not in it yet. */
  arrived = [];
  /** Where the next older page starts: "" before the first page, and null after the last. */
  cursor = "";
  #newest; // the last reply for the first page
  #turn = Promise.resolve(); // requests run one at a time, so that an old reply never replaces a newer one

  constructor(filters) {
    this.filters = filters;
  }

  /** The address of all that match the filters, as a spreadsheet. */
  get csvLink() {
    return csvLink("alerts", this.filters);
  }

  /** Adds the next older page. */
  loadOlder() {
    return this.#inTurn(async () => {
      if (this.cursor === null) return;
      const { alerts, next } = await this.#fetch({ cursor: this.cursor });
      [this.alerts, this.cursor] = [merged(this.alerts, alerts), next];
    });
  }

  /** Fetches the first page again, and each older alert that may still change. */
  refresh() {
    if (this.cursor === "") return this.loadOlder();
    return this.#inTurn(async () => {
      const { alerts, next } = (this.#newest = await this.#fetch());
      const fresh = new Map(alerts.map((alert) => [alert.id, alert]));
      const isBeyondPage = ({ time }) => next !== null && time <= alerts.at(-1).time;
      for (const alert of this.alerts.filter((each) => !fresh.has(each.id) && isBeyondPage(each))) {
        fresh.set(alert.id, alert.end_time || alert.rejected ? alert : await this.#fetchAgain(alert));
      }
      const [listed, oldest] = [new Set(this.alerts.map(({ id }) => id)), this.alerts.at(-1)];
      this.arrived = alerts.filter(({ id, time }) => !listed.has(id) && (this.cursor === null || !oldest || time >= oldest.time));
      this.alerts = this.alerts.map(({ id }) => fresh.get(id)).filter(Boolean);
    });
  }

  /** Whether so many new alerts have come that the first page may not hold them all. */
  get hasOverflowed() {
    return this.arrived.length === PAGE && this.#newest.next !== null;
  }

  admitArrived() {
    if (this.hasOverflowed) [this.alerts, this.cursor] = [[], this.#newest.next]; // start again, or alerts would be missing in between
    [this.alerts, this.arrived] = [merged(this.alerts, this.arrived), []];
  }

  remove(id) {
    return this.#inTurn(async () => {
      await request(`alerts/${id}`, "DELETE").catch((error) => error.status === 404 || Promise.reject(error));
      this.alerts = this.alerts.filter((alert) => alert.id !== id);
    });
  }

  async #fetchAgain({ id, stream, query, time }) {
    const [since, until] = [-1, 1].map((ms) => new Date(Date.parse(time) + ms).toJSON());
    return (await this.#fetch({ stream, query, since, until })).alerts.find((alert) => alert.id === id);
  }

  #fetch(more) {
    return request(`alerts?${new URLSearchParams({ ...this.filters, limit: PAGE, ...more })}`);
  }

  #inTurn(work) {
    return (this.#turn = this.#turn.then(work, work));
  }
}

function merged(alerts, more) {
  const byId = new Map([...alerts, ...more].map((alert) => [alert.id, alert]));
  return [...byId.values()].sort((one, other) => Date.parse(other.time) - Date.parse(one.time));
}
