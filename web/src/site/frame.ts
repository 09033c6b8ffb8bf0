// What is around the text on every page: the bars, the theme and the notices.

import { fill, h } from "../panel/dom.js";
import type { Loading } from "./python.js";

export function whenPressed(selector: string, action: (element: HTMLElement) => void): void {
  for (const element of document.querySelectorAll<HTMLElement>(selector)) {
    element.addEventListener("click", () => {
      action(element);
    });
  }
}

/** An empty text takes the notice down. */
export function notice(id: string, text: string): void {
  const shown = document.getElementById(id);
  if (!text) shown?.remove();
  else if (!shown) document.querySelector("#notices")?.append(h("p", { id, class: "notice" }, text));
}

export function showLoading(loading: Loading | undefined): void {
  const place = document.querySelector("#loading");
  const measure: Record<string, string> = loading?.fraction === undefined ? {} : { value: String(loading.fraction) };
  if (place) fill(place, loading?.words, loading && h("progress", { ...measure, "aria-label": loading.words }));
}

/** The script in the page's head applies the choice, before anything is drawn. */
function switchTheme(): void {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = dark ? "light" : "dark";
  try {
    localStorage.setItem("flashcourse-theme", dataset.theme);
  } catch {
    // The reader has been told that nothing is kept.
  }
}

/** Mark the section that is being read. */
function followTheReader(): void {
  const links = [...document.querySelectorAll<HTMLAnchorElement>(".sections a")];
  const top = (link: HTMLAnchorElement) => document.getElementById(link.hash.slice(1))?.getBoundingClientRect().top ?? Infinity;
  const follow = () => {
    const current = links.findLast((link) => top(link) < innerHeight / 3);
    for (const link of links) link.classList.toggle("current", link === current);
  };
  addEventListener("scroll", follow, { passive: true });
}

export function setUpFrame(openSearch: () => void): void {
  const menu = document.querySelector("#menu");
  const showMenu = (open: boolean) => menu?.setAttribute("aria-expanded", String(open));
  whenPressed("#menu", (button) => showMenu(button.getAttribute("aria-expanded") !== "true"));
  whenPressed("#contents a, main", () => showMenu(false));
  whenPressed("#theme", switchTheme);
  whenPressed("#search", openSearch);
  addEventListener("keydown", (event) => {
    if (event.key === "Escape") showMenu(false);
    if (event.key !== "/" || (event.target as Element).closest("input, dialog, .cm-editor")) return;
    event.preventDefault();
    openSearch();
  });
  followTheReader();
}
