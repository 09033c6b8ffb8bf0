// Which answers can change an exercise's verdicts. The contents must know without loading Python,
// so this follows flashcourse/notebook/dependence.py by the text alone, and errs towards "it can".

const WORD = /[\p{L}\p{N}_]+/gu;

function words(text: string): string[] {
  return text.match(WORD) ?? [];
}

/** The names that a line at the left margin binds, or null if it may do anything. */
function bound(line: string): string[] | null {
  const defined = /^(?:def|class)\s+([\p{L}\p{N}_]+)/u.exec(line);
  if (defined) return defined.slice(1);
  if (/^(import|from)\s[\w\s.,]*$/.test(line) || /^[\w\s,]+=[\w\s,+*/-]*$/.test(line)) return words(line);
  return /^[)\]}]+:?\s*$/.test(line) ? [] : null;
}

const ONLY_LOOKS = /^(print\(|assert\b)/;
const KEEPS_STATE = /\b(global|class|setattr|exec|eval|globals|vars|seed|seterr)\b|\.\w+\s*[-+*/]?=[^=]|:=|;|=\s*[[{].*\):/;

function marginLines(code: string): string[] {
  return code.match(/^[^\s#].*/gm) ?? [];
}

export function bearingOn(name: string, testWords: string[], answers: Map<string, string>): string[] {
  const found = new Set([name]);
  // Where no call can leave anything behind, a print or an assert changes no other answer.
  const isStateless = [...answers.values()].every(
    (code) => !KEEPS_STATE.test(code.replace(/^\s*(#|""").*/gm, "")) && marginLines(code).every((line) => ONLY_LOOKS.test(line) || bound(line)),
  );
  for (let size = 0; size < found.size; ) {
    size = found.size;
    const used = new Set([...testWords, ...[...found].flatMap((each) => words(answers.get(each) ?? ""))]);
    for (const [other, code] of answers) {
      // Python also accepts a cell that is indented as a whole.
      const indented = /^[ \t]/.test(code.replace(/^(\s*(#.*)?\n)+/, ""));
      const names = marginLines(code).map((line) => (isStateless && ONLY_LOOKS.test(line) ? [] : bound(line)));
      if (indented || used.has(other) || names.some((each) => each?.some((word) => used.has(word)) ?? true)) found.add(other);
    }
  }
  return [...answers.keys()].filter((each) => found.has(each));
}
