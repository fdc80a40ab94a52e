// What the live view shows: this device's camera or a file, which it sends; or a stream of the service's.

import { changeStream, request } from "../service/api.js";
import { Camera, explain } from "../sending/camera.js";
import { element } from "../common/dom.js";
import { Link } from "../sending/link.js";
import { showPreview } from "../service/preview.js";
import { Sender } from "../sending/sender.js";
import { Socket } from "../service/socket.js";

let ownQueries = [{ id: "q1", kind: "ask", prompt: "What is in this image?" }];

/** `view` has `load(queries, alerting)` and `onEvent(event, ageMs)`. Returns a function that sets the queries. */
export function sendOwnVideo(source, view, health, signal) {
  const camera = new Camera(source, signal);
  const link = new Link(signal, (event) => view.onEvent(event, event.type === "result" && sender.ageOf(event)));
  const sender = new Sender(camera, link, health, signal);
  const save = async (queries) => link.setQueries((ownQueries = queries));
  save(ownQueries);
  view.load(ownQueries, []);
  return save;
}

export function followStream(id, view, signal) {
  let isLoaded = false;

  // A socket to an unknown id would make the stream anew.
  async function exists() {
    try {
      const { queries, alerting, origin } = await request(`streams/${id}`);
      if (signal.aborted) return false;
      view.load(queries, alerting, isLoaded);
      element("transport").textContent = origin === "settings" ? "From the settings file: changes last until a restart" : "";
      return (isLoaded = true);
    } catch (error) {
      if (!signal.aborted) explain(error.status === 404 ? "There is no such camera." : null);
      return false;
    }
  }

  explain("Connecting…");
  showPreview(id, element("preview"), signal);
  new Socket(`${id}/ws?tokens=true`, signal, {
    mayConnect: exists,
    onMessage: (event) => {
      if (event.type === "status") explain(event.state === "live" ? null : stateText(event));
      view.onEvent(event);
    },
  });
  return (queries) => changeStream(id, { queries });
}

export function stateText({ state, reason }) {
  const words = { connecting: "Connecting", live: "Live", offline: "Offline", ended: "Ended" }[state];
  return reason ? `${words}: ${reason}` : words;
}
