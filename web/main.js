// Shows the view that the address names. Nothing uses the camera or the service before sign-in.

import { Timeline } from "./alerts/timeline.js";
import { Wall } from "./cameras/wall.js";
import { element } from "./common/dom.js";
import { load, loadOwn, store, storeOwn } from "./common/stored.js";
import { hasOwnVideo, showInCorner } from "./live/corner.js";
import { Live } from "./live/live.js";
import { Picker } from "./live/picker.js";
import { arming } from "./questions/arming.js";
import { cameras } from "./service/api.js";
import { Health } from "./service/health.js";
import { isViewer, offerSignOut, session, signIn } from "./service/session.js";

const health = new Health();
const live = new Live(health);
const wall = new Wall(health);
const timeline = new Timeline(health);
const ownSources = [load("camera", {})]; // this device's sources; each entry of the browser's history holds an index into this
let isSignedIn = false;
let shown = { view: null, leaving: new AbortController() };
let playing = { source: undefined, stopping: new AbortController() }; // the live view's source

const picker = new Picker((source) => {
  if (!source.stream) ownSources.push(source);
  if (!source.stream && !source.file) store("camera", source);
  const isRetry = !source.stream && JSON.stringify(source) === JSON.stringify(playing.source) && !source.file;
  history[isRetry ? "replaceState" : "pushState"](null, "", source.stream ? `#camera/${source.stream}` : "#live");
  route();
});

/** Returns this device's source for the present entry of the browser's history. A new entry gets the last one chosen. */
function ownSource() {
  const isOfThisLoad = history.state?.load === performance.timeOrigin;
  if (!isOfThisLoad) history.replaceState({ load: performance.timeOrigin, source: ownSources.length - 1 }, "");
  return ownSources[history.state.source];
}

function route() {
  const [, name, rest, stream, wanted] = location.hash.match(/^#(cameras|alerts)(?:[/?](.*))?$|^#camera\/([\w-]+)(?:\?(.*))?$/) ?? [];
  if (isSignedIn && isViewer() && !name && !stream) return showFirstCamera(); // a viewer cannot send this device's video
  const view = isSignedIn ? (name ?? "live") : null;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
    element(`${link.hash.slice(1)}-view`).hidden = !link.ariaCurrent;
    if (link.ariaCurrent) document.title = `${link.textContent} · vlmstream`;
  }
  const source = view === "live" ? (stream ? { stream } : ownSource()) : undefined;
  // This device keeps sending video while another view is open, or its alerts and counts would end.
  if (source || !view || (shown.view === "live" && !hasOwnVideo())) play(source);
  showInCorner(Boolean(playing.source) && !source);
  if (view !== shown.view) {
    shown.leaving.abort();
    shown = { view, leaving: new AbortController() };
    ({ cameras: wall, alerts: timeline })[view]?.open(shown.leaving.signal);
  }
  if (source) picker.show(source);
  if (source) live.showQuestion(wanted);
  if (view === "cameras") wall.showForm(rest);
  if (view === "alerts") timeline.showFilters(rest);
}

async function showFirstCamera() {
  const asked = location.hash;
  const [first] = await cameras().catch(() => []);
  if (location.hash !== asked) return;
  history.replaceState(null, "", first ? `#camera/${first.id}` : "#cameras");
  route();
}

/** Sets the live view's source. Undefined stops it. */
function play(source) {
  if (source === playing.source || (source?.stream && source.stream === playing.source?.stream)) return;
  playing.stopping.abort();
  playing = { source, stopping: new AbortController() };
  storeOwn("sending", Boolean(source) && !source.stream && !source.file);
  if (source) live.open(source, playing.stopping.signal);
}

/** Picks the first view if the address names none: the wall if there are cameras. Restarts a webcam that was on before a reload. */
async function begin() {
  const hasCameras = !location.hash && (await cameras().catch(() => [])).some(({ origin }) => origin !== "socket");
  if (!location.hash) history.replaceState(null, "", hasCameras ? "#cameras" : "#live");
  if (isSignedIn && !isViewer() && loadOwn("sending") && /^#(cameras|alerts)/.test(location.hash)) play(ownSources.at(-1));
}

async function setSignedIn(value) {
  document.body.classList.toggle("locked", !value);
  if (value === isSignedIn) return;
  isSignedIn = value;
  arming.follow(isSignedIn);
  if (isSignedIn) offerSignOut();
  else element("sign-out").hidden = true;
  if (isSignedIn) await begin();
  route();
}

element("stop-sending").addEventListener("click", () => {
  document.querySelector("nav [aria-current]").focus();
  play(undefined);
  route();
});
addEventListener("popstate", route);
session.addEventListener("locked", () => setSignedIn(false));
session.addEventListener("unlocked", () => setSignedIn(true));
health.follow();
signIn();
