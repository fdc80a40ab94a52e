// Sends a test notification, and shows how each service fared.

import { element, make, setText } from "../common/dom.js";
import { request } from "../service/api.js";
import { showFailure } from "../service/errors.js";

const DEADLINE_MS = 90e3; // the service waits for the slowest receiver
const NONE = "No notification service is set. Add an Apprise URL to the settings file, as in notify: [ntfys://your-server/your-topic], and restart the service.";

export function offerNotifyTest() {
  const [button, note, list] = ["notify-test", "notify-note", "notify-results"].map(element);
  button.addEventListener("click", async () => {
    if (button.ariaDisabled) return;
    button.ariaDisabled = true;
    list.replaceChildren();
    setText(note, "Sending…");
    const reply = await request("notify/test", "POST", undefined, {}, DEADLINE_MS).catch((error) => error);
    button.ariaDisabled = null;
    if (reply instanceof Error) return showFailure(note, reply, "The test may not have been sent.");
    const sent = reply.results.filter(({ ok }) => ok).length;
    setText(note, reply.results.length ? `At ${new Date().toLocaleTimeString()}, the test reached ${sent} of ${reply.results.length}.` : NONE);
    list.replaceChildren(...reply.results.map(resultItem));
  });
}

function resultItem({ service, ok, error, pictures }) {
  const sent = pictures ? "sent. Its alerts come with a picture." : "sent. It takes no pictures, so its alerts come as text.";
  return make("li", { className: ok ? "" : "trouble" }, `${service}: ${ok ? sent : (error ?? "not sent")}`);
}
