// Shows this device's video in a corner while it is being sent and another view is open.

import { element } from "../common/dom.js";

const video = element("camera");

export const hasOwnVideo = () => Boolean(video.srcObject || video.src);

/** Moves the video element itself, since a browser may pause a hidden video. */
export function showInCorner(isShown) {
  const place = element(isShown ? "corner" : "screen");
  if (video.parentElement !== place) place.prepend(video);
  element("corner").hidden = !isShown;
}
