// What an adapter changes and which version it is, from its card in /v1/models.

import { counted, element } from "./dom.js";

// In the order in which an image passes through them.
const PARTS = {
  tower: "vision tower",
  projector: "projector",
  embedding: "embedding",
  language: "language model",
  head: "head",
  other: "other layers",
};

export function kindOf({ changes, split }) {
  if (split) return split.length === 1 ? "Alias" : "Split";
  if (!changes) return "Base model";
  return changes.rank ? `${changes.kind}, rank ${changes.rank}` : changes.kind;
}

export const shortDigest = (digest) => digest?.slice(0, 8);

/** Whether an answer with this fingerprint can have come from the card's version. */
export const answersAs = (card, digest) => (card.split ?? [card]).some((c) => c.digest === digest);

export function versionOf({ digest, changes }) {
  if (!digest) return "";
  const names = [`Version ${shortDigest(digest)}`, changes?.checkpoint].filter(Boolean);
  return element("p", { className: "hint", title: digest }, names.join(", "));
}

export function changesOf({ changes, blend = [], split = [] }) {
  const tag = (text, title = "") => element("li", { title }, text);
  const parts = Object.entries(PARTS).filter(([part]) => changes?.tensors[part]);
  return element(
    "ul",
    { className: "tags", ariaLabel: "What it changes" },
    ...split.map(({ name, share }) => tag(`${name}: ${Number((share * 100).toPrecision(3))}%`)),
    ...blend.map(({ name, scale }) => tag(`${name} × ${scale}`)),
    ...parts.map(([part, name]) => tag(name, counted(changes.tensors[part], "tensor"))),
    ...(changes?.own ?? []).map((name) => tag(`its own ${name}`)),
  );
}
