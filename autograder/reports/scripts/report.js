"use strict";
const collator = new Intl.Collator(undefined, { numeric: true });
function compare(a, b) {
    if (a?.dataset.value !== undefined && b?.dataset.value !== undefined) {
        return Number(a.dataset.value) - Number(b.dataset.value);
    }
    return collator.compare(a?.textContent ?? "", b?.textContent ?? "");
}
function sortBy(table, heading) {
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
for (const table of document.querySelectorAll("table[data-sortable]")) {
    for (const heading of table.querySelectorAll("thead th")) {
        const button = document.createElement("button");
        button.append(...heading.childNodes);
        heading.append(button);
        heading.addEventListener("click", () => {
            sortBy(table, heading);
        });
    }
}
