import MiniSearch from "minisearch";
import { fill, h } from "../panel/dom.js";
import { t } from "../panel/labels.js";
import { fromAFile } from "./python.js";
import type { Passage } from "./types.js";

const MAX_FOUND = 20;

type Find = (query: string) => HTMLElement[];

function plain(text: string): string {
  return text.toLowerCase().replaceAll("ё", "е");
}

const FIRST_MARK = 0xe000;
const MARK = /([\ue000-\uf8ff])/g;

/** The MathML is the build's own. */
function withFormulas(text: string, formulas: string[]): (HTMLElement | string)[] {
  return text.split(MARK).map((part, i) => (i % 2 ? Object.assign(h("span"), { innerHTML: formulas[part.charCodeAt(0) - FIRST_MARK] ?? "" }) : part));
}

function excerpt({ text, formulas }: Passage, terms: string[]): HTMLElement {
  const hits = terms.map((term) => ({ at: plain(text).indexOf(term), term })).filter((hit) => hit.at >= 0);
  const { at, term } = hits[0] ?? { at: 0, term: "" };
  const before = at > 60 ? `…${text.slice(at - 60, at).replace(/^\S* /, "")}` : text.slice(0, at);
  const end = at + term.length;
  const after = text.length > end + 110 ? `${text.slice(end, end + 110)}…` : text.slice(end);
  return h("span", {}, ...withFormulas(before, formulas), term && h("mark", {}, text.slice(at, end)), ...withFormulas(after, formulas));
}

async function load(url: string): Promise<Find> {
  const passages = (await (await fetch(url)).json()) as Passage[];
  const index = new MiniSearch({ fields: ["heading", "text"], processTerm: (term) => plain(term.replace(MARK, "")) });
  index.addAll(passages.map((passage, id) => ({ ...passage, id })));
  const options = { prefix: true, fuzzy: (term: string) => term.length > 4 && 0.2, boost: { heading: 3 }, combineWith: "AND" as const };
  return (query) =>
    index
      .search(query, options)
      .slice(0, MAX_FOUND)
      .map(({ id, terms }) => {
        const passage = passages[id as number] as Passage;
        const { page, lesson, heading } = passage;
        return h("a", { href: page }, h("small", {}, lesson), h("b", {}, heading), excerpt(passage, terms));
      });
}

/** Returns the way to open it. */
export function searchDialog(url: string): () => void {
  const input = h("input", { type: "search", "aria-label": t("Search"), placeholder: t("Search the course"), autofocus: "" });
  const status = h("p", { class: "fc-quiet", role: "status" });
  const found = h("div", { class: "found" });
  const close = h("form", { method: "dialog" }, h("button", { class: "fc-button" }, t("Close")));
  const dialog = h("dialog", { class: "fc search", "aria-label": t("Search") }, h("div", { class: "fc-bar" }, input, close), status, found);
  let loaded: Promise<Find> | undefined;
  const search = async () => {
    try {
      const links = (await (loaded ??= load(url)))(input.value);
      fill(found, ...links);
      fill(status, input.value.trim() && !links.length && t("Nothing was found."));
    } catch {
      loaded = undefined;
      fill(status, location.protocol === "file:" ? fromAFile() : t("Search could not be loaded. Check your connection, and reload the page."));
    }
  };
  input.addEventListener("input", () => void search());
  dialog.addEventListener("click", ({ target }) => {
    if ((target as Element).closest("a")) dialog.close();
  });
  dialog.addEventListener("keydown", (event) => {
    const stops = [input, ...found.querySelectorAll("a")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) stops[stops.findIndex((stop) => stop === event.target) + step]?.focus();
    else if (event.key === "Enter" && event.target === input) stops[1]?.click();
    else if (event.key === "Escape") dialog.close();
    else return;
    event.preventDefault();
  });
  document.body.append(dialog);
  return () => {
    dialog.showModal();
    input.select();
    void search();
  };
}
