// Sends the camera's track to the service over WebRTC, by WHIP.

import { until } from "../common/waiting.js";

const GATHERING_MS = 500; // the service also learns our address from our own checks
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

  get lost() {
    return ["failed", "closed"].includes(this.#connection.connectionState) || this.#sender.track.readyState === "ended";
  }

  async offer(url) {
    const connection = this.#connection;
    await connection.setLocalDescription();
    await until(() => connection.iceGatheringState === "complete", GATHERING_MS);
    const headers = { "Content-Type": "application/sdp" };
    const response = await fetch(url, { method: "POST", headers, body: connection.localDescription.sdp });
    if (!response.ok) throw new Error((await response.json()).error.message);
    this.#session = new URL(response.headers.get("Location"), response.url);
    await connection.setRemoteDescription({ type: "answer", sdp: await response.text() });
  }

  /** Sends no more frames than one in each `intervalMs`, or thereabouts. */
  async pace(intervalMs) {
    const fps = Math.min(Math.max(Math.ceil(1000 / intervalMs), LOWEST_FPS), 30);
    if (Math.abs(fps - this.#fps) < fps / 4 || this.lost) return;
    this.#fps = fps;
    const parameters = this.#sender.getParameters();
    parameters.encodings[0].maxFramerate = fps;
    await this.#sender.setParameters(parameters).catch(() => (this.#fps = undefined));
  }

  async close() {
    this.#connection.close();
    this.#stamps?.terminate();
    // A session that cannot be reached is closed by the service itself.
    if (this.#session) await fetch(this.#session, { method: "DELETE", keepalive: true }).catch(() => {});
  }
}
