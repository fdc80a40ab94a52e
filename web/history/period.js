// An hour, or a day or a week of this browser's calendar.

const pad = (number) => String(number).padStart(2, "0");
const HOUR_MS = 3600e3;
const SLOT_MS = 300e3; // the finest that the service sums

export class Period {
  /** `span` is "hour", "day" or "week". It ends `back` such spans before the present one does. */
  constructor(span, back) {
    this.span = span;
    const [now, days] = [new Date(), span === "week" ? 7 : 1];
    const midnight = (day) => new Date(now.getFullYear(), now.getMonth(), now.getDate() + 1 - days * (back + 1) + day);
    const end = (Math.floor(now / SLOT_MS) + 1) * SLOT_MS - back * HOUR_MS;
    [this.since, this.until] = span === "hour" ? [new Date(end - HOUR_MS), new Date(end)] : [midnight(0), midnight(days)];
  }

  /** The parameters that ask for it. The service's hours follow the offset of `since`. */
  get parameters() {
    return { since: withOffset(this.since), until: withOffset(this.until) };
  }

  get title() {
    const clock = this.span === "hour" && { hour: "numeric", minute: "2-digit" };
    const format = new Intl.DateTimeFormat([], { weekday: "short", day: "numeric", month: "short", ...clock });
    return format.formatRange(this.since, clock ? this.until : this.until - 1);
  }

  /** A label for the start of each of its equal parts. */
  get ticks() {
    const parts = this.span === "week" ? 7 : 4;
    const at = (part) => new Date(+this.since + (part * (this.until - this.since)) / parts);
    const label = (part) => (this.span === "week" ? at(part + 0.5).toLocaleDateString([], { weekday: "short" }) : this.hourText(at(part)));
    return Array.from({ length: parts }, (_, part) => label(part));
  }

  /** Returns how far into it a time is, from 0 to 1. */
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
