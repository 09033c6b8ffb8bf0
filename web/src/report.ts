// Sort the class report's table by any column. Without this script it is in order of student id.

const collator = new Intl.Collator(undefined, { numeric: true });

/** A cell with a number has it in `data-value`; any other sorts by its text. */
function compare(a: HTMLElement | undefined, b: HTMLElement | undefined): number {
  if (a?.dataset.value !== undefined && b?.dataset.value !== undefined) {
    return Number(a.dataset.value) - Number(b.dataset.value);
  }
  return collator.compare(a?.textContent ?? "", b?.textContent ?? "");
}

function sortBy(table: HTMLTableElement, heading: HTMLTableCellElement): void {
  const ascending = heading.getAttribute("aria-sort") !== "ascending";
  table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
  const column = heading.cellIndex;
  for (const body of table.tBodies) {
    const rows = [...body.rows];
    rows.sort((a, b) => (ascending ? 1 : -1) * compare(a.cells[column], b.cells[column]));
    body.append(...rows);
  }
}

for (const table of document.querySelectorAll<HTMLTableElement>("table[data-sortable]")) {
  for (const heading of table.querySelectorAll<HTMLTableCellElement>("thead th")) {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    heading.addEventListener("click", () => {
      sortBy(table, heading);
    });
  }
}
