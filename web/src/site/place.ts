// The reader's place in a page, which the same page in another language opens at.

/** These are the same, and in the same order, in every language. */
function landmarks(): Element[] {
  return [...document.querySelectorAll("main :is([data-cell], .fc-lesson), main > :is(h2, .prose)")];
}

/** The line below the header that counts as being read. */
function eyeLevel(): number {
  return (document.querySelector("header")?.offsetHeight ?? 0) + 24;
}

/** A landmark's number, and how far through it the reader is. */
function present(): string {
  const boxes = landmarks().map((each) => each.getBoundingClientRect());
  const at = boxes.findLastIndex((box) => box.height > 0 && box.top <= eyeLevel());
  const box = boxes[at];
  return box ? `#at-${at}-${Math.round(100 * Math.min(1, (eyeLevel() - box.top) / box.height))}` : "";
}

function arrive(): void {
  const [, at, percent] = /^#at-(\d+)-(\d+)$/.exec(location.hash) ?? [];
  const landmark = landmarks()[Number(at)];
  if (!landmark) return;
  history.replaceState(null, "", location.pathname + location.search);
  const scroll = () => {
    const { top, height } = landmark.getBoundingClientRect();
    scrollBy(0, top + (height * Number(percent)) / 100 - eyeLevel());
  };
  scroll();
  void document.fonts.ready.then(scroll);
}

/** Call it once the page has its editors and quizzes, which change its height. */
export function keepPlaceAcrossLanguages(): void {
  for (const link of document.querySelectorAll<HTMLAnchorElement>("a[hreflang]")) {
    for (const kind of ["pointerdown", "click"]) link.addEventListener(kind, () => (link.hash = present()));
  }
  arrive();
}
