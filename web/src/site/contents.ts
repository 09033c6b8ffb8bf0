// The reader's progress: in the side bar of every page, and in full on the first.

import { fill } from "../panel/dom.js";
import { t } from "../panel/labels.js";
import { drawProgress } from "../panel/progress.js";
import type { Lesson, Progress } from "../panel/types.js";
import { sign } from "../panel/verdicts.js";
import type { Store } from "./store.js";
import type { KeptWork } from "./work.js";

function lessonOf(work: KeptWork): Lesson {
  const { name, title, time, route, tasks } = work.chapter;
  const exercises = work.standings();
  const count = tasks.length - exercises.length;
  const where = exercises.length ? t("for JupyterLab: {count} more", { count }) : t("read here, solve in JupyterLab");
  const about = [work.chapter.untranslated && t("in English"), time, count > 0 && where].filter(Boolean).join(" · ");
  return { name, title, time: about, route, file: `${name}.html`, problem: "", exercises };
}

/** The exercise that was last worked on if it is unfinished, or else the next one that is. */
function resume(lessons: Lesson[], store: Store): Progress["resume"] {
  const latest = store.slot<NonNullable<Progress["resume"]>>("latest").get();
  const places = lessons.flatMap((lesson) => lesson.exercises.map((each) => ({ lesson: lesson.name, exercise: each.name, ...each })));
  const at = Math.max(0, places.findIndex((each) => each.lesson === latest?.lesson && each.exercise === latest.exercise));
  return [...places.slice(at), ...places.slice(0, at)].find((each) => each.state !== "passed") ?? null;
}

export class Contents {
  private drawn = "";

  constructor(
    private readonly works: KeptWork[],
    private readonly store: Store,
  ) {
    const leaveToTheBrowser = (event: MouseEvent) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) event.stopPropagation();
    };
    document.querySelector<HTMLElement>("#progress")?.addEventListener("click", leaveToTheBrowser, true);
  }

  refresh(): void {
    const lessons = this.works.map(lessonOf);
    const progress = { lessons, resume: resume(lessons, this.store) };
    // Drawing anew between the press and the release of a button would swallow the click.
    if (this.drawn === JSON.stringify(progress)) return;
    this.drawn = JSON.stringify(progress);
    for (const { name, exercises } of lessons) {
      const place = document.querySelector(`[data-signs="${CSS.escape(name)}"]`);
      if (place) fill(place, ...exercises.map((each) => sign(each.state)));
    }
    const map = document.querySelector<HTMLElement>("#progress");
    if (!map) return;
    const onward = document.querySelector<HTMLAnchorElement>("#onward");
    if (onward && progress.resume && this.store.get("latest")) {
      onward.href = `${progress.resume.lesson}.html#${progress.resume.exercise}`;
      fill(onward, t("Continue where I stopped"));
    }
    drawProgress(map, progress, (lesson, exercise) => {
      location.assign(`${lesson.name}.html${exercise ? `#${exercise}` : ""}`);
    });
  }
}
