// Which version of a model gave an answer, and whether the server still has that one.

import { answersAs, changesOf, kindOf, shortDigest, versionOf } from "./changes.js";
import { refresh } from "./connection.js";
import { element, say } from "./dom.js";

export class Provenance {
  kind = element("span");
  details = element("div");
  mark = element("p", { className: "mark" });
  #served; // The latest card of this name, if there is one.
  #described; // The digest of the card that the kind and the tags come from.
  #digest; // Undefined until the answer begins, and null for the base model.

  constructor(card) {
    this.follow(card);
  }

  follow(card) {
    this.#served = card;
    const isSource = card && (this.#digest === undefined || answersAs(card, this.#digest));
    if (isSource && card.digest !== this.#described) this.#describe(card);
    if (this.#digest !== undefined) say(this.mark, fateOf(this.#digest, card));
  }

  answeredBy(digest) {
    if (digest === this.#digest) return;
    this.#digest = digest;
    if (this.#served && answersAs(this.#served, digest)) return this.follow(this.#served);
    // The list is out of date, and its card would describe another version.
    this.#described = undefined;
    this.kind.textContent = "";
    this.details.replaceChildren(versionOf({ digest }));
    refresh();
  }

  #describe(card) {
    this.#described = card.digest;
    this.kind.textContent = kindOf(card);
    this.details.replaceChildren(versionOf(card), changesOf(card));
  }
}

function fateOf(digest, served) {
  if (!served) return "No longer served.";
  if (!answersAs(served, digest)) return `Replaced by version ${shortDigest(served.digest)}.`;
  if (served.split) return `Answered by ${served.split.find((arm) => arm.digest === digest).name}.`;
  return served.refusal ? "Not the newest version in its folder, which is refused." : "";
}
