// Sends the camera's track to the service over WebRTC, by WHIP.

import { until } from "../common/waiting.js";
import { exchange, RequestError } from "../service/http.js";

const GATHERING_MS = 500; // a short wait is enough, since the service also learns this address from the ICE checks
const ANSWER_MS = 20e3; // the service may first have to start an ingest worker
const LOWEST_FPS = 2;

export class Peer {
  #connection = new RTCPeerConnection({ iceServers: [] });
  #sender;
  #session;
  #stamps;
  #fps;

  /** `onFrame(rtpTimestamp)` is called as each frame leaves the encoder. */
  constructor(track, onFrame) {
    track.contentHint = "detail"; // under load, fewer frames rather than smaller ones
    this.#sender = this.#connection.addTransceiver(track, { direction: "sendonly" }).sender;
    if (window.RTCRtpScriptTransform) {
      this.#stamps = new Worker(new URL("stamps.js", import.meta.url));
      this.#stamps.onmessage = ({ data }) => onFrame(data);
      this.#sender.transform = new RTCRtpScriptTransform(this.#stamps);
    }
  }

  get isConnected() {
    return this.#connection.connectionState === "connected";
  }

  get isLost() {
    return ["failed", "closed"].includes(this.#connection.connectionState) || this.#sender.track.readyState === "ended";
  }

  async offer(url) {
    const connection = this.#connection;
    await connection.setLocalDescription();
    await until(() => connection.iceGatheringState === "complete", GATHERING_MS);
    const headers = { "Content-Type": "application/sdp" };
    const body = connection.localDescription.sdp;
    const { response, text, json } = await exchange(url, { method: "POST", headers, body }, ANSWER_MS);
    if (!response.ok) throw new RequestError(response.status, json?.error);
    this.#session = new URL(response.headers.get("Location"), response.url);
    await connection.setRemoteDescription({ type: "answer", sdp: text });
  }

  /** Limits the frame rate to about one frame in each `intervalMs`. */
  async pace(intervalMs) {
    const fps = Math.min(Math.max(Math.ceil(1000 / intervalMs), LOWEST_FPS), 30);
    if (Math.abs(fps - this.#fps) < fps / 4 || this.isLost) return;
    this.#fps = fps;
    const parameters = this.#sender.getParameters();
    parameters.encodings[0].maxFramerate = fps;
    await this.#sender.setParameters(parameters).catch(() => (this.#fps = undefined));
  }

  async close() {
    this.#connection.close();
    this.#stamps?.terminate();
    // A session that cannot be reached is closed by the service itself.
    if (this.#session) await exchange(this.#session, { method: "DELETE", keepalive: true }).catch(() => {});
  }
}
