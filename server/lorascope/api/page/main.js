// Ask and Stop: where the form, the answers and the inspector meet.

import { askAll } from "./answers.js";
import { refresh } from "./connection.js";
import { byId, clearNotices, counted, notify } from "./dom.js";
import { inspect } from "./inspector.js";
import { pickedModels } from "./picker.js";
import { currentImages } from "./images.js";

const form = byId("ask-form");
const stop = byId("stop");
let running;

async function readForm() {
  const number = (id) => (byId(id).value === "" ? undefined : byId(id).valueAsNumber);
  return {
    system: byId("system").value,
    question: byId("question").value,
    detail: byId("detail").value,
    maxTokens: number("max-tokens"),
    temperature: number("temperature"),
    images: await currentImages(),
  };
}

async function ask() {
  clearNotices();
  const asked = await readForm();
  const cards = pickedModels();
  if (cards.length === 0) return notify("Pick at least one model.");
  if (!asked.question && asked.images.length === 0) {
    return notify("Write a question, or add an image.");
  }

  running?.abort();
  const run = (running = new AbortController());
  stop.disabled = false;
  byId("progress").textContent = `Asking ${counted(cards.length, "model")}…`;
  inspect(asked, cards);
  const tally = await askAll(asked, cards, run.signal);
  if (run !== running) return;

  if (document.activeElement === stop) byId("ask").focus();
  stop.disabled = true;
  byId("progress").textContent = Object.entries(tally)
    .filter(([, count]) => count)
    .map(([outcome, count]) => `${count} ${outcome}`)
    .join(", ");
  if (tally.failed) refresh(); // The adapter may be gone, or the key out of date.
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  ask();
});
stop.addEventListener("click", () => running.abort());
document.addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  if (event.key === "Escape") running?.abort();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    form.requestSubmit();
  }
});
refresh();
