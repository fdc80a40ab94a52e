// A day or a week of this browser's calendar.

const pad = (number) => String(number).padStart(2, "0");

export class Period {
  #midnight; // returns the start of one of its days, counted from 0

  /** It is `days` long, and its last day is `daysBack` days before today. */
  constructor(days, daysBack) {
    const now = new Date();
    this.#midnight = (day) => new Date(now.getFullYear(), now.getMonth(), now.getDate() - daysBack - days + 1 + day);
    [this.days, this.since, this.until] = [days, this.#midnight(0), this.#midnight(days)];
  }

  /** The parameters that ask for it. The service's hours follow the offset of `since`. */
  get parameters() {
    return { since: withOffset(this.since), until: withOffset(this.until) };
  }

  get title() {
    const format = new Intl.DateTimeFormat([], { weekday: "short", day: "numeric", month: "short" });
    return format.formatRange(this.since, this.#midnight(this.days - 1));
  }

  /** A label for the start of each of its equal parts. */
  get ticks() {
    if (this.days > 1) return Array.from({ length: this.days }, (_, day) => this.#midnight(day).toLocaleDateString([], { weekday: "short" }));
    return [0, 1, 2, 3].map((quarter) => this.hourText(+this.since + (quarter * (this.until - this.since)) / 4, false));
  }

  /** Returns how far into it a time is, from 0 to 1. */
  place(time) {
    return (Date.parse(time) - this.since) / (this.until - this.since);
  }

  hourText(time, withDay = this.days > 1) {
    return new Date(time).toLocaleString([], { weekday: withDay ? "short" : undefined, hour: "numeric", minute: "2-digit" });
  }
}

function withOffset(date) {
  const minutes = -date.getTimezoneOffset();
  const local = new Date(+date + minutes * 60e3).toJSON().slice(0, 19);
  return `${local}${minutes < 0 ? "-" : "+"}${pad(Math.floor(Math.abs(minutes) / 60))}:${pad(Math.abs(minutes) % 60)}`;
}
