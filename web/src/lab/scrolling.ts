// A notebook that has just opened goes on drawing its cells, which pushes a scrolled-to cell away.

import type { Cell } from "@jupyterlab/cells";
import type { Notebook } from "@jupyterlab/notebook";

const TICK_MS = 100;
/** Ticks, not seconds: a busy browser draws slowly, and it ticks slowly too. */
const TICKS_OF_QUIET = 40;
const READERS_ACTS = ["wheel", "pointerdown", "touchstart", "keydown"];

/** Keep the top of the cell in sight until the layout has settled, or the reader does something. */
export function keepInSight(notebook: Notebook, cell: Cell): void {
  const { outerNode } = notebook;
  const done = new AbortController();
  const finish = () => {
    clearInterval(timer);
    done.abort();
  };
  let [quiet, height] = [0, -1];
  const tick = () => {
    if (cell.isDisposed || notebook.activeCell !== cell || ++quiet > TICKS_OF_QUIET) {
      finish();
      return;
    }
    if (height !== outerNode.scrollHeight) [quiet, height] = [0, outerNode.scrollHeight];
    if (!notebook.isVisible) return;
    const [frame, box] = [outerNode.getBoundingClientRect(), cell.node.getBoundingClientRect()];
    if (!box.height) void notebook.scrollToItem(notebook.activeCellIndex, "center").catch(() => undefined);
    else if (box.top < frame.top || box.top > frame.top + frame.height * 0.6) outerNode.scrollTop += box.top - frame.top - frame.height / 4;
  };
  const timer = setInterval(tick, TICK_MS);
  for (const act of READERS_ACTS) document.addEventListener(act, finish, { capture: true, passive: true, signal: done.signal });
}
