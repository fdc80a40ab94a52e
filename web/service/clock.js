// Converts the service's times to ages, though its clock may differ from this browser's.

const BLUR_MS = 2000; // a Date header has whole seconds, and is written once a second

let aheadMs = 0; // how far the service's clock is ahead of this one

export const sinceMs = (time) => Date.now() + aheadMs - Date.parse(time);

/** Corrects the estimate if a reply's Date header contradicts it. A slow reply proves little, and so changes little. */
export function compareClocks(response, sentAt) {
  const stamped = Date.parse(response.headers.get("Date"));
  const [least, most] = [stamped - Date.now(), stamped + BLUR_MS - sentAt];
  if (aheadMs < least || aheadMs > most) aheadMs = least;
}
