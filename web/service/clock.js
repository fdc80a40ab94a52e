// Converts the service's times to ages, though its clock may differ from this browser's.

const BLUR_MS = 2000; // a Date header has whole seconds, and is written once a second

let aheadMs = 0; // how far the service's clock is ahead of this one
let isCompared = false;
let earlyStamp = null; // the last reply's Date, if that was too early for the estimate

export const sinceMs = (time) => Date.now() + aheadMs - Date.parse(time);

/**
 * Corrects the estimate if a reply's Date header contradicts it. A slow reply proves little, and so changes little.
 * A service that has hung repeats the Date from before, so an early one counts only if the next Date is early too.
 */
export function compareClocks(response, sentAt) {
  const stamped = Date.parse(response.headers.get("Date"));
  const [least, most] = [stamped - Date.now(), stamped + BLUR_MS - sentAt];
  const isBehind = aheadMs > most && (!isCompared || stamped > (earlyStamp ?? Infinity));
  if (aheadMs < least || isBehind) aheadMs = least;
  [isCompared, earlyStamp] = [true, aheadMs > most ? stamped : null];
}
