// The script of every page of the site.

import { h } from "../panel/dom.js";
import { watchTerms } from "../panel/glossary.js";
import { setLabels, t } from "../panel/labels.js";
import { drawPicture } from "../pictures/index.js";
import { Contents } from "./contents.js";
import { download } from "./download.js";
import { notice, setUpFrame, showLoading, whenPressed } from "./frame.js";
import { enliven } from "./lesson.js";
import { Opening } from "./opening.js";
import { markOverflow } from "./overflow.js";
import { keepPlaceAcrossLanguages } from "./place.js";
import { fromAFile, Python } from "./python.js";
import { searchDialog } from "./search.js";
import { Store } from "./store.js";
import type { PageData } from "./types.js";
import { KeptWork } from "./work.js";

const page = JSON.parse(document.querySelector("#page")?.textContent ?? "") as PageData;
const root = new URL(page.root, location.href);
const address = (path: string) => new URL(path, root).href;
setLabels(page.labels);

const store = new Store(`flashcourse ${root.pathname} `);
const works = page.chapters.map((chapter) => new KeptWork(chapter, store));
const python = new Python(address(page.worker), page.python.map((file) => ({ ...file, url: address(file.url) })));
const live: { refresh(): void }[] = [new Contents(works, store)];

function refresh(): void {
  for (const part of live) part.refresh();
}

/** An editor may not be changed while it tells of a change. */
function changed(): void {
  setTimeout(refresh);
}

python.onLoading = showLoading;
store.onTrouble = (refused) => {
  const words = t("Your work is not being saved: this browser's storage is blocked or full. Use “Download notebook” before you leave the page.");
  notice("unsaved", refused ? words : "");
};
store.probe();
store.watch(refresh);
addEventListener("beforeunload", (event) => {
  if (!store.isSaved) event.preventDefault();
});
if (location.protocol === "file:") notice("file", fromAFile());

const { content } = page;
const work = works.find((each) => each.chapter.name === content?.name);
if (content && work) {
  live.push(...enliven({ content, work, python, changed }));
  whenPressed("[data-download]", () => {
    download(content, work);
  });
}
const chooser = h("input", { type: "file", accept: ".ipynb", hidden: "" });
document.body.append(chooser);
chooser.addEventListener("change", () => {
  const file = chooser.files?.[0];
  if (file) void new Opening(file, works, changed).read(python);
  chooser.value = "";
});
whenPressed("[data-open]", () => {
  chooser.click();
});
document.querySelector("#cover")?.append(drawPicture({ kind: "tiles", T: 24, block_q: 4, block_k: 4, step: 28 }));
setUpFrame(searchDialog(address(page.search)));
const main = document.querySelector("main") ?? document.body;
watchTerms(main);
refresh();
markOverflow(main);
keepPlaceAcrossLanguages();
document.documentElement.classList.add("live");
