// Draws a stream's live frames on a canvas, and marks the canvas when its frame has grown old.

import { setText } from "../common/dom.js";
import { every } from "../common/waiting.js";
import { age } from "../common/words.js";
import { sinceMs } from "./clock.js";
import { Socket } from "./socket.js";

const OLD_MS = 5000;
const SILENCE_MS = 15e3; // a slow source looks the same as a dead link, and reconnecting costs only one frame
const CHECK_MS = 500;

/** `note` is the element that gives an old frame's age. */
export function showPreview(id, canvas, note, signal) {
  let isLive = false;
  let isDrawing = false;
  let announcedAt; // when the frame whose JPEG comes next was taken
  let takenAt = null; // when the frame on the canvas was taken

  function setLive(live) {
    isLive = live;
    if (live) return;
    canvas.getContext("2d").clearRect(0, 0, canvas.width, canvas.height);
    takenAt = null;
  }

  async function draw(jpeg, time) {
    isDrawing = true;
    const image = await createImageBitmap(jpeg).finally(() => (isDrawing = false));
    if (isLive && !signal.aborted) {
      if (canvas.width !== image.width || canvas.height !== image.height) {
        Object.assign(canvas, { width: image.width, height: image.height });
        canvas.dispatchEvent(new Event("resize"));
      }
      canvas.getContext("2d").drawImage(image, 0, 0);
      takenAt = time;
    }
    image.close();
  }

  function markIfOld() {
    const isOld = takenAt !== null && Date.now() - takenAt > OLD_MS;
    canvas.classList.toggle("old", isOld);
    setText(note, isOld ? `This picture is ${age(Date.now() - takenAt)}` : "");
  }

  setLive(false);
  const socket = new Socket(`${id}/preview`, signal, {
    onMessage: (message) => {
      if (message.type === "status") setLive(message.state === "live");
      else if (message.type === "preview") announcedAt = Date.now() - sinceMs(message.time);
      else if (message instanceof Blob && !isDrawing) draw(message, announcedAt);
    },
  });
  every(CHECK_MS, signal, () => {
    markIfOld();
    if (socket.silentMs > SILENCE_MS) socket.reconnect();
  });
  signal.addEventListener("abort", () => {
    setLive(false); // otherwise the last frame would still look live
    markIfOld();
  });
}
