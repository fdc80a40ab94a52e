// Connects the live view to its source: this device's camera or file, which it sends, or one of the service's streams.

import { element } from "../common/dom.js";
import { every, sleep } from "../common/waiting.js";
import { stateText } from "../common/words.js";
import { Camera, explain } from "../sending/camera.js";
import { ownStreamId } from "../sending/identity.js";
import { Link } from "../sending/link.js";
import { Sender } from "../sending/sender.js";
import { showPreview } from "../service/preview.js";
import { Socket } from "../service/socket.js";
import { CameraMask, OwnMask } from "./masks.js";

const POLL_MS = 2000;
const RETRY_MS = 500;
const SILENCE_MS = 6000;

/** `view` has `onEvent(event, sentMsAgo)`, `onStream(stream)`, `useMask(mask)` and `onClose()`. */
export async function sendOwnVideo(source, questions, view, health, signal) {
  const camera = new Camera(source, signal);
  questions.streamId = null; // so that nothing is sent to the former source's stream meanwhile
  const id = await ownStreamId(source);
  if (signal.aborted) return;
  questions.streamId = id;
  const mask = new OwnMask(id);
  view.useMask(mask);
  const link = new Link(id, questions, mask, signal, {
    onEvent: (event) => view.onEvent(event, sender.onEvent(event)),
    onClose: () => view.onClose(),
  });
  const sender = new Sender(camera, link, health, signal);
  // The stream exists only while the socket does.
  await poll(() => link.state !== null, questions, link.socket, view, signal);
}

export function followStream(id, questions, view, signal) {
  // Check that the stream exists first, since a socket to an unknown id would create it again.
  async function exists() {
    const stream = await questions.sync();
    if (signal.aborted) return false;
    if (stream instanceof Error) explain(stream.status === 404 ? "This camera has been removed." : "No contact with the service.");
    else view.onStream(stream);
    return !(stream instanceof Error);
  }

  questions.isLoaded = false; // they may have changed since the camera was last shown
  view.useMask(new CameraMask(id));
  explain("Connecting…");
  showPreview(id, element("preview"), element("preview-age"), signal);
  const socket = new Socket(`${id}/ws?tokens=true&tracks=true`, signal, {
    mayConnect: exists,
    onClose: () => view.onClose(),
    onMessage: (event) => {
      if (event.type === "status") explain(event.state === "live" ? null : stateText(event));
      view.onEvent(event);
    },
  });
  poll(() => socket.open, questions, socket, view, signal);
}

/** Polls the stream to keep the questions in sync. Reconnects a socket that is silent although the stream has news. */
async function poll(isConnected, questions, socket, view, signal) {
  let progress; // the stream's state and number of results when the socket last worked
  let nextAt = 0;
  await every(100, signal, async () => {
    if (!isConnected()) nextAt = 0;
    if (!isConnected() || performance.now() < nextAt) return;
    const stream = await questions.sync();
    nextAt = performance.now() + (stream.isTemporary ? RETRY_MS : POLL_MS);
    if (signal.aborted || stream.isTemporary) return;
    if (!(stream instanceof Error)) view.onStream(stream);
    const present = `${stream.state} ${stream.counters?.results}`;
    if (socket.silentMs < SILENCE_MS) progress = present;
    else if (present !== progress) {
      await sleep(POLL_MS); // the event may be on its way
      if (socket.silentMs > SILENCE_MS) socket.reconnect();
    }
  });
}
