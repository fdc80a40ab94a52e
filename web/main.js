import { Camera } from "./camera.js";
import { Health } from "./health.js";
import { Link } from "./link.js";
import { Overlay } from "./overlay.js";
import { followQuestion } from "./question.js";

const camera = new Camera();
const health = new Health();
const overlay = new Overlay();
const link = new Link((event, ageMs) => overlay.show(event, ageMs));

followQuestion((query) => {
  overlay.follow(query);
  link.setQueries(query ? [query] : []);
});
camera.onEachFrame(() => {
  if (health.ready) link.offerFrame(() => camera.takeJpeg(health.ready.tile));
});
health.follow();
camera.open();
