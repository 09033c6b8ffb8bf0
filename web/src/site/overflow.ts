// A phone shows no scroll bars, so a box that is cut off says so.

import { t } from "../panel/labels.js";

export function markOverflow(main: HTMLElement): void {
  main.style.setProperty("--scrolls", JSON.stringify(`↔ ${t("Scroll sideways for the rest")}`));
  const mark = () => {
    const boxes = [...main.querySelectorAll("pre, .wide, .katex-display")];
    const areCut = boxes.map((box) => box.scrollWidth > box.clientWidth + 4);
    boxes.forEach((box, i) => box.classList.toggle("cut", areCut[i]));
  };
  const soon = () => requestAnimationFrame(mark);
  new ResizeObserver(soon).observe(main);
  document.fonts.addEventListener("loadingdone", soon);
  mark();
}
