// Shows the view that the address names. Only that view uses the camera or the service, and only after sign-in.

import { Timeline } from "./alerts/timeline.js";
import { Wall } from "./cameras/wall.js";
import { element } from "./common/dom.js";
import { load, store } from "./common/stored.js";
import { Live } from "./live/live.js";
import { Picker } from "./live/picker.js";
import { Health } from "./service/health.js";
import { offerSignOut, session, signIn } from "./service/session.js";

const health = new Health();
const live = new Live(health);
const wall = new Wall(health);
const timeline = new Timeline(health);
const ownSources = [load("camera", {})]; // an entry of the history names its source by its place here
let isSignedIn = false;
let shown = { place: null, leaving: new AbortController() };

const picker = new Picker((source) => {
  if (!source.stream) ownSources.push(source);
  if (!source.stream && !source.file) store("camera", source);
  const isRetry = !source.stream && JSON.stringify(source) === JSON.stringify(shown.source) && !source.file;
  history[isRetry ? "replaceState" : "pushState"](null, "", source.stream ? `#camera/${source.stream}` : "#live");
  route();
});

/** Returns the own source of the present entry of the history. A new entry gets the one that was chosen last. */
function ownSource() {
  const isOfThisLoad = history.state?.load === performance.timeOrigin;
  if (!isOfThisLoad) history.replaceState({ load: performance.timeOrigin, source: ownSources.length - 1 }, "");
  return ownSources[history.state.source];
}

function route() {
  const [, name, rest, stream, wanted] = location.hash.match(/^#(cameras|alerts)(?:[/?](.*))?$|^#camera\/([\w-]+)(?:\?(.*))?$/) ?? [];
  const view = isSignedIn ? (name ?? "live") : null;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
    element(`${link.hash.slice(1)}-view`).hidden = !link.ariaCurrent;
    if (link.ariaCurrent) document.title = `${link.textContent} · vlmstream`;
  }
  const source = view === "live" ? (stream ? { stream } : ownSource()) : undefined;
  const place = view === "live" ? (stream ? `camera/${stream}` : source) : view;
  if (place !== shown.place) {
    shown.leaving.abort();
    shown = { place, source, leaving: new AbortController() };
    if (source) live.open(source, shown.leaving.signal);
    else ({ cameras: wall, alerts: timeline })[view]?.open(shown.leaving.signal);
  }
  if (source) picker.show(source);
  if (source) live.showQuestion(wanted);
  if (view === "cameras") wall.showForm(rest);
  if (view === "alerts") timeline.showFilters(rest);
}

function setSignedIn(value) {
  if (value === isSignedIn) return;
  isSignedIn = value;
  if (isSignedIn) offerSignOut();
  else element("sign-out").hidden = true;
  route();
}

addEventListener("popstate", route);
session.addEventListener("locked", () => setSignedIn(false));
session.addEventListener("unlocked", () => setSignedIn(true));
health.follow();
signIn();
