import { Camera } from "./camera.js";
import { followCrop } from "./crop.js";
import { Health } from "./health.js";
import { Link } from "./link.js";
import { Overlay } from "./overlay.js";
import { Picture } from "./picture.js";
import { followQuestion } from "./question.js";
import { Sender } from "./sender.js";

const camera = new Camera();
const health = new Health();
const picture = new Picture();
const overlay = new Overlay(picture);
const link = new Link((event) => overlay.show(event, event.type === "result" && sender.ageOf(event)));
const sender = new Sender(camera, link, health);

const setCrop = followQuestion((query) => {
  overlay.follow(query);
  link.setQueries(query ? [query] : []);
});
followCrop(picture, setCrop);
health.follow();
link.connect();
camera.open();
sender.run();
