// The period that the history shows: an hour, or a day or a week in this browser's time zone.

const pad = (number) => String(number).padStart(2, "0");
const HOUR_MS = 3600e3;
const SLOT_MS = 300e3; // the shortest interval that the service summarises

export class Period {
  /** `span` is "hour", "day" or "week". `back` is how many of those it lies before the present one. */
  constructor(span, back) {
    this.span = span;
    const [now, days] = [new Date(), span === "week" ? 7 : 1];
    const midnight = (day) => new Date(now.getFullYear(), now.getMonth(), now.getDate() + 1 - days * (back + 1) + day);
    const end = (Math.floor(now / SLOT_MS) + 1) * SLOT_MS - back * HOUR_MS;
    [this.since, this.until] = span === "hour" ? [new Date(end - HOUR_MS), new Date(end)] : [midnight(0), midnight(days)];
  }

  /** The request's parameters for this period. The service starts its hours by the UTC offset of `since`. */
  get parameters() {
    return { since: withOffset(this.since), until: withOffset(this.until) };
  }

  get title() {
    const clock = this.span === "hour" && { hour: "numeric", minute: "2-digit" };
    const format = new Intl.DateTimeFormat([], { weekday: "short", day: "numeric", month: "short", ...clock });
    return format.formatRange(this.since, clock ? this.until : this.until - 1);
  }

  /** The labels of the time axis, evenly spaced. */
  get ticks() {
    const parts = this.span === "week" ? 7 : 4;
    const at = (part) => new Date(+this.since + (part * (this.until - this.since)) / parts);
    const label = (part) => (this.span === "week" ? at(part + 0.5).toLocaleDateString([], { weekday: "short" }) : this.hourText(at(part)));
    return Array.from({ length: parts }, (_, part) => label(part));
  }

  /** Returns how far into the period a time is, from 0 to 1. */
  place(time) {
    return (Date.parse(time) - this.since) / (this.until - this.since);
  }

  hourText(time) {
    return new Date(time).toLocaleString([], { weekday: this.span === "week" ? "short" : undefined, hour: "numeric", minute: "2-digit" });
  }
}

function withOffset(date) {
  const minutes = -date.getTimezoneOffset();
  const local = new Date(+date + minutes * 60e3).toJSON().slice(0, 19);
  return `${local}${minutes < 0 ? "-" : "+"}${pad(Math.floor(Math.abs(minutes) / 60))}:${pad(Math.abs(minutes) % 60)}`;
}
