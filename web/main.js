import { Camera } from "./camera.js";
import { Health } from "./health.js";
import { Link } from "./link.js";
import { Overlay } from "./overlay.js";
import { followQuestion } from "./question.js";
import { Sender } from "./sender.js";

const camera = new Camera();
const health = new Health();
const overlay = new Overlay();
const link = new Link((event) => overlay.show(event, event.type === "result" && sender.ageOf(event)));
const sender = new Sender(camera, link, health);

followQuestion((query) => {
  overlay.follow(query);
  link.setQueries(query ? [query] : []);
});
health.follow();
link.connect();
camera.open();
sender.run();
