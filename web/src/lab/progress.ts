// Progress for the side panel and the start page, fetched only while one of them is in sight.

import { fill, h } from "../panel/dom.js";
import { t } from "../panel/labels.js";
import { drawProgress, type Reach } from "../panel/progress.js";
import type { Progress } from "../panel/types.js";
import type { CourseServer } from "./server.js";

export class ProgressFeed {
  private readonly inSight = new Set<HTMLElement>();
  private readonly observer = new IntersectionObserver((entries) => {
    for (const { target, isIntersecting } of entries) {
      if (isIntersecting) this.inSight.add(target as HTMLElement);
      else this.inSight.delete(target as HTMLElement);
    }
    if (entries.some((entry) => entry.isIntersecting)) void this.refresh();
  });
  private running: AbortController | undefined;

  constructor(
    private readonly server: CourseServer,
    private readonly place: () => { folder: string; language: string },
    private readonly reach: (folder: string) => Reach,
    /** Called when it may have filed new verdicts. */
    private readonly checked: () => void,
  ) {}

  readonly view = (): HTMLElement => {
    const node = h("div", { class: "fc fc-progress" }, t("Loading…"));
    this.observer.observe(node);
    return node;
  };

  async refresh(): Promise<void> {
    if (!this.inSight.size) return;
    this.running?.abort();
    const { signal } = (this.running = new AbortController());
    const place = this.place();
    try {
      for await (const { progress, problem } of this.server.events({ ...place, action: "progress" }, signal)) {
        if (problem) throw new Error(problem);
        if (progress) this.draw(progress, place.folder);
        this.checked();
      }
    } catch (error) {
      if (signal.aborted) return;
      for (const node of this.inSight) fill(node, h("p", { class: "fc-problem" }, (error as Error).message));
    }
  }

  private draw(progress: Progress, folder: string): void {
    for (const node of this.inSight) drawProgress(node, progress, this.reach(folder));
  }
}
