// Asking each picked model, in a column of its own.

import { chat } from "./api.js";
import { Column } from "./column.js";
import { byId } from "./dom.js";
import { chatBody } from "./request.js";

// A browser opens six connections to a server. One more request would wait unseen, and its wait
// would count as the model's time. The sixth is left for the list of models and the prompt.
const MAX_STREAMS = 5;

/** Resolves, once every column has ended, to how many ended in each way. */
export async function askAll(asked, cards, signal) {
  const columns = cards.map((card) => new Column(card));
  byId("answers").replaceChildren(...columns.map(({ article }) => article));

  const tally = { answered: 0, failed: 0, stopped: 0 };
  const waiting = [...columns];
  async function work() {
    while (waiting.length) tally[await ask(asked, waiting.shift(), signal)]++;
  }
  await Promise.all(Array.from({ length: MAX_STREAMS }, work));
  return tally;
}

async function ask(asked, column, signal) {
  try {
    signal.throwIfAborted();
    column.begin();
    const { headers, chunks } = await chat(chatBody(asked, column.model), signal);
    column.noteHeaders(headers);
    for await (const chunk of chunks) column.add(chunk);
    return column.end("answered");
  } catch (error) {
    return signal.aborted ? column.end("stopped") : column.end("failed", error.message);
  }
}
