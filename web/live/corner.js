// Shows this device's video in a corner while it is being sent from behind another view.

import { element } from "../common/dom.js";

const video = element("camera");

export const hasOwnVideo = () => Boolean(video.srcObject || video.src);

/** The video itself moves, since a browser may pause one that is hidden. */
export function showInCorner(isShown) {
  const place = element(isShown ? "corner" : "screen");
  if (video.parentElement !== place) place.prepend(video);
  element("corner").hidden = !isShown;
}
