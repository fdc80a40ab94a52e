// Gets the camera's frames to the service: over WebRTC, or where that fails over the WebSocket.

import { Peer } from "./peer.js";
import { until } from "../common/waiting.js";

const CONNECT_MS = 10000;
const FRAMES_PER_ANSWER = 8; // the frame that the model takes is then a sixteenth of an answer old, on average
const LONGEST_INTERVAL_MS = 500;
const REMEMBERED_FRAMES = 1024;

export class Sender {
  #camera;
  #link;
  #health;
  #peer = null;
  #bySocket = false;
  #sentAt = new Map(); // by RTP timestamp or frame number, on this page's clock
  #intervalMs = LONGEST_INTERVAL_MS;
  #lastTakenAt = -Infinity;
  #encoding = false;

  constructor(camera, link, health, signal) {
    [this.#camera, this.#link, this.#health] = [camera, link, health];
    camera.onEachFrame(() => this.#bySocket && this.#offerImage());
    addEventListener("pagehide", () => this.#peer?.close(), { signal });
    this.#run(signal);
  }

  async #run(signal) {
    // Not every browser can make a track of a file.
    const wantsSocket = this.#camera.isFile || new URLSearchParams(location.search).get("transport") === "websocket";
    const { socket } = this.#link;
    for (;;) {
      await until(() => signal.aborted || (socket.open && this.#camera.hasFrame && this.#health.ready));
      if (signal.aborted) return;
      const { native } = socket;
      const reconnected = () => socket.native !== native || !socket.open;
      this.#sentAt.clear();
      try {
        if (wantsSocket) await this.#useSocket("WebSocket", reconnected);
        else await this.#useWebRtc(reconnected);
      } catch (error) {
        if (!reconnected()) await this.#useSocket(`WebSocket, since WebRTC cannot connect: ${error.message}`, reconnected);
      }
    }
  }

  /** Takes note of a result, and gives the time since its frame left the page, where that is known. */
  ageOf({ frame, rtp_timestamp, latency_ms }) {
    this.#intervalMs = Math.min((latency_ms.total - latency_ms.queue) / FRAMES_PER_ANSWER, LONGEST_INTERVAL_MS);
    this.#peer?.pace(this.#intervalMs);
    const sentAt = this.#sentAt.get(rtp_timestamp ?? frame);
    return sentAt && performance.now() - sentAt;
  }

  async #useWebRtc(reconnected) {
    const peer = (this.#peer = new Peer(this.#camera.track, (stamp) => this.#remember(stamp, performance.now())));
    const isLive = () => this.#link.state === "live";
    try {
      await peer.offer(`v1/streams/${this.#link.id}/whip`);
      await until(() => isLive() || peer.lost || reconnected(), CONNECT_MS);
      if (!isLive()) throw new Error("no video got through");
      showTransport("WebRTC");
      await until(() => !isLive() || peer.lost || reconnected());
    } finally {
      this.#peer = null;
      await peer.close();
    }
  }

  async #useSocket(why, reconnected) {
    showTransport(why);
    this.#bySocket = true;
    await until(reconnected);
    this.#bySocket = false;
  }

  /** Takes and sends an image if one is of use now. Behind a full socket it would only grow old. */
  async #offerImage() {
    const now = performance.now();
    const isDue = now - this.#lastTakenAt >= this.#intervalMs;
    if (!isDue || this.#encoding || !this.#link.wantsImage || !this.#health.ready) return;
    this.#lastTakenAt = now;
    this.#encoding = true;
    const { tile, tiles } = this.#health.ready;
    const side = tiles || this.#link.wantsDetail ? Infinity : tile;
    const image = await this.#camera.takeJpeg(side).finally(() => (this.#encoding = false));
    if (image && this.#link.socket.open) this.#remember(this.#link.sendImage(image), now);
  }

  #remember(frame, time) {
    this.#sentAt.set(frame, time);
    if (this.#sentAt.size > REMEMBERED_FRAMES) this.#sentAt.delete(this.#sentAt.keys().next().value);
  }
}

function showTransport(transport) {
  document.querySelector("#transport").textContent = `Sending by ${transport}`;
}
