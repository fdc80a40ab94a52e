// Gets the camera's frames to the service: over the WebSocket at once, and over WebRTC as soon as that works.

import { element, setText } from "../common/dom.js";
import { sleep, until } from "../common/waiting.js";
import { Peer } from "./peer.js";

const CONNECT_MS = 10000;
const RETRY_MS = 1000;
const FRAMES_PER_ANSWER = 8; // at this rate, the newest frame's average age is a sixteenth of an answer's time
const LONGEST_INTERVAL_MS = 500;
const TRACKING_INTERVAL_MS = 25;
const CLIP_INTERVAL_MS = 80; // just under 100 ms, to get every third frame at 30 fps even if they come unevenly
const REMEMBERED_FRAMES = 1024;

export class Sender {
  #camera;
  #link;
  #health;
  #signal;
  #peer = null;
  #isReplaced = false; // the service has switched from the socket to another sender
  #usesWebRtc = false;
  #sentAt = new Map(); // by RTP timestamp or frame number, on this page's clock
  #intervalMs = LONGEST_INTERVAL_MS;
  #lastTakenAt = -Infinity;
  #isEncoding = false;

  constructor(camera, link, health, signal) {
    [this.#camera, this.#link, this.#health, this.#signal] = [camera, link, health, signal];
    camera.onEachFrame(() => this.#usesWebRtc || this.#offerImage());
    addEventListener("pagehide", () => this.#peer?.close(), { signal });
    this.#run();
  }

  /** Takes note of an event. For a result, it returns the time since its frame left the page, where that is known. */
  onEvent({ type, code, frame, rtp_timestamp, latency_ms, finish }) {
    if (code === "sender_busy" || this.#sentAt.has(rtp_timestamp)) this.#isReplaced = true;
    if (type === "tracks") this.#pace(TRACKING_INTERVAL_MS);
    if (type !== "result" || finish === "skipped") return undefined;
    if (!this.#link.isTracking) this.#pace((latency_ms.total - latency_ms.queue) / FRAMES_PER_ANSWER);
    const sentAt = this.#sentAt.get(rtp_timestamp ?? frame);
    return sentAt && performance.now() - sentAt;
  }

  get #longestIntervalMs() {
    return this.#link.isRecorded ? CLIP_INTERVAL_MS : LONGEST_INTERVAL_MS;
  }

  #pace(intervalMs) {
    this.#intervalMs = Math.min(intervalMs, this.#longestIntervalMs);
    this.#peer?.pace(this.#intervalMs);
  }

  /** Tries WebRTC once for each connection of the socket, and again whenever a peer that worked is lost. */
  async #run() {
    // Not every browser can make a track of a file.
    const wantsSocket = this.#camera.isFile || new URLSearchParams(location.search).get("transport") === "websocket";
    const { socket } = this.#link;
    for (;;) {
      await until(() => this.#signal.aborted || (socket.open && this.#camera.hasFrame && this.#health.takesFrames));
      if (this.#signal.aborted) return;
      const { native } = socket;
      const hasClosed = () => socket.native !== native || !socket.open;
      this.#showTransport("WebSocket");
      try {
        await (wantsSocket ? until(hasClosed) : this.#useWebRtc(hasClosed));
      } catch (error) {
        // Just after a reload, the former page's peer may still hold the stream.
        if (error.status === 409 || error.isTemporary) await sleep(RETRY_MS);
        else if (!hasClosed()) {
          this.#showTransport(`WebSocket, since WebRTC cannot connect: ${error.message}`);
          await until(hasClosed);
        }
      }
      if (!hasClosed()) continue;
      this.#sentAt.clear();
      this.#showTransport(null);
    }
  }

  async #useWebRtc(hasClosed) {
    const link = this.#link;
    const peer = (this.#peer = new Peer(this.#camera.track, (stamp) => this.#remember(stamp, performance.now())));
    const hasTakenOver = () => peer.isConnected && link.state === "live" && (this.#isReplaced || !link.hasQueries);
    try {
      await peer.offer(`v1/streams/${link.id}/whip?takeover=true`);
      this.#isReplaced = false;
      await until(() => hasTakenOver() || peer.isLost || hasClosed(), CONNECT_MS);
      if (!hasTakenOver()) throw new Error("no video got through");
      this.#usesWebRtc = true;
      this.#showTransport("WebRTC");
      await until(() => link.state !== "live" || peer.isLost || hasClosed());
    } finally {
      [this.#peer, this.#usesWebRtc] = [null, false];
      await peer.close();
    }
  }

  /** Takes and sends an image if one is due. None is taken while the socket is full, since it would only wait. */
  async #offerImage() {
    const now = performance.now();
    const isDue = now - this.#lastTakenAt >= Math.min(this.#intervalMs, this.#longestIntervalMs);
    if (!isDue || this.#isEncoding || !this.#link.wantsImage || !this.#health.takesFrames) return;
    this.#lastTakenAt = now;
    this.#isEncoding = true;
    const { tile, tiles } = this.#health.ready ?? {}; // a remote model has no tile
    const side = !tile || tiles || this.#link.wantsDetail ? Infinity : tile;
    const image = await this.#camera.takeJpeg(side).finally(() => (this.#isEncoding = false));
    if (image && this.#link.socket.open) this.#remember(this.#link.sendImage(image), now);
  }

  #remember(frame, time) {
    this.#sentAt.set(frame, time);
    if (this.#sentAt.size > REMEMBERED_FRAMES) this.#sentAt.delete(this.#sentAt.keys().next().value);
  }

  #showTransport(transport) {
    if (!this.#signal.aborted) setText(element("transport"), transport ? `Sending by ${transport}` : "Not sending");
  }
}
