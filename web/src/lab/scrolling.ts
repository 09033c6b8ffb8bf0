// A notebook that has just opened goes on drawing its cells. One scroll may miss a cell, or be undone.

import type { Cell } from "@jupyterlab/cells";
import type { Notebook } from "@jupyterlab/notebook";
import type { PanelLayout } from "@lumino/widgets";

const TICK_MS = 100;
/** Ticks, not seconds: a busy browser draws slowly, and it ticks slowly too. */
const TICKS_OF_QUIET = 40;
const READERS_ACTS = ["wheel", "pointerdown", "touchstart", "keydown"];

/** JupyterLab draws cells only while the browser is idle, and a slow one may not be idle for minutes. */
function drawUpTo(notebook: Notebook, cell: Cell): void {
  if (notebook.notebookConfig.windowingMode === "full") return; // there, scrolling draws them
  notebook.widgets.slice(0, notebook.widgets.indexOf(cell) + 1).forEach((each, index) => {
    if (!each.isPlaceholder()) return;
    each.dataset.windowedListIndex = String(index);
    (notebook.layout as PanelLayout).insertWidget(index, each);
  });
}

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
    const [frame, box] = [outerNode.getBoundingClientRect(), cell.node.getBoundingClientRect()];
    const before = outerNode.scrollTop;
    if (!box.height) notebook.scrollToItem(notebook.activeCellIndex, "center").catch(() => undefined);
    else if (box.top < frame.top || box.top > frame.top + frame.height * 0.6) outerNode.scrollTop += box.top - frame.top - frame.height / 4;
    if (!box.height || before !== outerNode.scrollTop || height !== outerNode.scrollHeight) [quiet, height] = [0, outerNode.scrollHeight];
  };
  drawUpTo(notebook, cell);
  const timer = setInterval(tick, TICK_MS);
  for (const act of READERS_ACTS) document.addEventListener(act, finish, { capture: true, passive: true, signal: done.signal });
}
