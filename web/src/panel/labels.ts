let labels: Record<string, string> = {};

/** From `flashcourse.frontend.languages.labels`. */
export function setLabels(catalogue: Record<string, string>): void {
  labels = catalogue;
}

/** The code of the labels' language. */
export function language(): string {
  return labels["@language"] ?? "en";
}

/** Translate a literal, and fill each `{name}` in it. The catalogue is made from these calls. */
export function t(english: string, values: Record<string, string | number> = {}): string {
  const text = labels[english] ?? english;
  return text.replace(/\{(\w+)\}/g, (whole, name: string) => String(values[name] ?? whole));
}
