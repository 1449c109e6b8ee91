// The images to ask about. Their bytes go to the server as they are, and it alone says what
// is an image: it reads formats that the browser cannot.

import { render } from "./api.js";
import { byId, clearNotices, element, notify } from "./dom.js";
import { chatBody } from "./request.js";

const MAX_COUNT = 32;
const MAX_MIB = 90; // As base64, that nearly fills the largest body that the server takes.
const UNTYPED = "application/octet-stream";

const chooser = byId("chooser");
const images = new Set();
let intake = Promise.resolve(); // One file at a time, which keeps their order.

/** Waits for those that are still being checked. */
export const currentImages = () => intake.then(() => [...images]);

function addAll(files) {
  clearNotices();
  intake = intake.then(async () => {
    const free = MAX_COUNT - images.size;
    if (files.length > free) {
      notify(`The page takes ${MAX_COUNT} images, and left out ${files.length - free} more.`);
    }
    for (const file of files.slice(0, free)) {
      await add(file).catch((error) => notify(`${file.name} was not added. ${error.message}`));
    }
  });
}

async function add(file) {
  const bytes = [...images].reduce((sum, { size }) => sum + size, file.size);
  if (bytes > MAX_MIB * 2 ** 20) throw new Error(`The limit is ${MAX_MIB} MiB for all together.`);
  const type = /^image\/[\w.+-]+$/.test(file.type) ? file.type : UNTYPED;
  const url = await dataUrl(new Blob([file], { type }));
  const image = { name: unusedName(file.name), size: file.size, type, url };
  const { item, remove } = show(image, file);
  try {
    await render(chatBody({ images: [image], detail: "low" }));
  } catch (error) {
    // Any other failure is not the image's fault.
    if ([400, 413].includes(error.status)) {
      remove();
      throw new Error(error.message.replace(/^messages\S*: /, "")); // Its name says more.
    }
  }
  item.ariaBusy = "false";
}

function dataUrl(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error("It cannot be read as a file."));
    reader.readAsDataURL(blob);
  });
}

/** The snippets read images by name, and every pasted one is called image.png. */
function unusedName(wanted) {
  const taken = new Set([...images].map(({ name }) => name));
  let name = wanted;
  for (let n = 2; taken.has(name); n++) name = wanted.replace(/(\.[^.]*)?$/, `-${n}$1`);
  return name;
}

function show(image, file) {
  const { name } = image;
  // Untyped, so that an SVG or HTML file can never be opened as a page of this origin.
  const href = URL.createObjectURL(new Blob([file], { type: UNTYPED }));
  const preview = element("img", { src: href, alt: "" });
  const link = element("a", { href, download: name, title: `Save ${name}` }, name);
  const button = element("button", { type: "button", ariaLabel: `Remove ${name}` }, "×");
  const item = element("li", { ariaBusy: "true" }, preview, link, button);

  function remove() {
    images.delete(image);
    item.remove();
    URL.revokeObjectURL(href);
  }

  preview.onerror = () => preview.replaceWith(element("span", { className: "hint" }, "No preview"));
  button.onclick = () => {
    remove();
    chooser.focus();
  };
  images.add(image);
  byId("images").append(item);
  return { item, remove };
}

chooser.addEventListener("change", () => {
  addAll([...chooser.files]);
  chooser.value = ""; // So that the same file can be chosen again.
});

document.addEventListener("paste", (event) => {
  const { files, types } = event.clipboardData;
  // An office program puts an image of the copied text beside the text itself.
  const isRichText = types.includes("text/plain") && types.includes("text/html");
  if (files.length === 0 || isRichText) return;
  event.preventDefault();
  addAll([...files]);
});

for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") addAll([...event.dataTransfer.files]);
  });
}
