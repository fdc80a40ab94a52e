// Shows the view that the address names. Only that one uses the camera or the service.

import { element } from "./common/dom.js";
import { Health } from "./service/health.js";
import { signIn } from "./service/session.js";
import { Live } from "./live/live.js";
import { Picker } from "./live/picker.js";
import { Timeline } from "./alerts/timeline.js";
import { Wall } from "./cameras/wall.js";

const health = new Health();
const live = new Live(health);
const others = { cameras: new Wall(), alerts: new Timeline() };
let ownSource = {};
let leaving;

const picker = new Picker((source) => {
  if (!source.stream) ownSource = source;
  history.pushState(null, "", source.stream ? `#camera/${source.stream}` : "#live");
  route();
});

function route() {
  const [, name, stream] = location.hash.match(/^#(cameras|alerts)$|^#camera\/([\w-]+)$/) ?? [];
  const view = name ?? "live";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
    element(`${link.hash.slice(1)}-view`).hidden = !link.ariaCurrent;
  }
  leaving?.abort();
  leaving = new AbortController();
  if (name) return others[name].open(leaving.signal);
  const source = stream ? { stream } : ownSource;
  live.open(source, leaving.signal);
  picker.show(source);
}

addEventListener("hashchange", route);
health.follow();
signIn();
route();
