// The pages and frames behind one model's answer. They show only while they are true of both the
// form and the version in service.

import { answeringVersion } from "./answers.js";
import { listModels, render } from "./api.js";
import { answersAs } from "./changes.js";
import { byId, counted, element, say } from "./dom.js";
import { IMAGE } from "./kinds.js";
import { chatBody, fileAt, withFileName } from "./request.js";
import { inTurn, passTurn } from "./turns.js";

const panel = byId("seen");
const [status, sheets] = panel.querySelectorAll("p, div");
let form;
let cards;
let loading;
let shown; // What was asked of which model and, once its previews are here, of which version.

export function showSeen(asked, model) {
  shown = { asked, model };
  panel.hidden = asked.files.every(({ kind }) => kind === IMAGE);
  load();
}

export function followForm(current) {
  form = current;
  hideIfStale();
}

export function followModels(current) {
  cards = current;
  hideIfStale();
}

/** Only while it is open, since the files are sent again for it. */
async function load() {
  loading?.abort();
  sheets.replaceChildren();
  if (panel.hidden || !panel.open) return;
  const { signal } = (loading = new AbortController());
  const { asked, model } = shown;
  say(status, "Waiting for the answer to begin…");
  // /render also shows some requests that are too long to be answered.
  const version = await answeringVersion(model);
  if (signal.aborted) return;
  if (!version) return say(status, `None to show, since ${model} did not begin an answer.`);
  try {
    const previews = await previewsOf(asked, model, signal);
    const served = await listModels(); // /render does not say which version it used.
    signal.throwIfAborted();
    shown = { asked, model, version };
    sheets.append(...asked.files.flatMap((file) => sheetOf(file, previews, asked.files)));
    followModels(served);
  } catch (error) {
    if (!signal.aborted) say(status, withFileName(error.message, asked.files));
  }
}

async function previewsOf(asked, model, signal) {
  function send() {
    say(status, "Rendering…");
    return render({ ...chatBody(asked, model), return_previews: true }, signal);
  }
  const reply = await inTurn(send, () => say(status, "Waiting its turn…"), signal);
  passTurn();
  return reply.previews;
}

function hideIfStale() {
  if (!sheets.hasChildNodes()) return;
  const change = changeSince(shown);
  sheets.hidden = Boolean(change);
  say(status, change ? `${change}: ask again.` : `Small copies of what ${shown.model} saw.`);
}

function changeSince({ asked, model, version }) {
  const card = cards.find(({ id }) => id === model);
  if (!card || !answersAs(card, version.digest)) {
    return "The version that answered is no longer served";
  }
  if (card.split?.length > 1) return "Another arm of this split may have answered";
  return haveSameMedia(asked, form) ? "" : "The files or their settings have changed";
}

function haveSameMedia(one, other) {
  const choices = ({ detail, files }) => JSON.stringify([detail, files.map((f) => f.settings)]);
  const isSameFile = ({ blob }, index) => blob === other.files[index].blob;
  return choices(one) === choices(other) && one.files.every(isSameFile);
}

function sheetOf(file, previews, files) {
  const own = previews.filter(({ param }) => fileAt(param, files) === file);
  if (own.length === 0) return [];
  const count = counted(own.length, own[0].page === null ? "frame" : "page");
  return [
    element("h3", {}, element("bdi", {}, file.name), `: ${count}`),
    element("ul", { ariaLabel: file.name }, ...own.map(itemOf)),
  ];
}

function itemOf({ page, seconds, width, height, url }) {
  const place = page === null ? `${Number(seconds.toFixed(2))} s` : `Page ${page}`;
  return element(
    "li",
    {},
    element("img", { src: url, alt: page === null ? `The frame at ${place}` : place }),
    element("b", {}, place),
    " ",
    element("span", { className: "hint" }, `${width}×${height}`),
  );
}

panel.addEventListener("toggle", load);
