// JupyterLab writes the kernel's version into each notebook that it opens, and then asks to save it.

import type { NotebookPanel } from "@jupyterlab/notebook";

/** Call it as the file is loaded. The function that it returns keeps the notebook clean until a real change. */
export function watchForRealChanges(context: NotebookPanel["context"]): () => void {
  const { model } = context;
  const content = () => {
    const { cells, metadata } = model.sharedModel.toJSON();
    return JSON.stringify([cells, { ...metadata, language_info: null, kernelspec: metadata.kernelspec?.name }]);
  };
  let loaded: string | undefined = content();
  context.saveState.connect(() => (loaded = undefined));
  const compare = () => {
    if (loaded === undefined || context.isDisposed || !model.dirty) return;
    if (content() === loaded) model.dirty = false;
    else loaded = undefined;
  };
  return () => {
    model.stateChanged.connect(() => {
      queueMicrotask(compare);
    });
    compare();
  };
}
