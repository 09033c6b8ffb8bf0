/** Words that change the size of the number before them. */
const SCALE =
  /^(%|[kmgtb]|[kmgt]i?b|[kmgt]flops?|[kmgt]i?bytes?|[mµμun]s|[кмгт]и?б?|[мн]к?с|(hundred|thousand|[mb]illion|percent|kilo|mega|giga|tera|milli|micro|тыс|млн|млрд|милли|процент)\p{L}*)(?!\p{L})/iu;

/** Without a lead-in such as "about" or "l =", or words such as "tiles". Empty if they name another unit. */
function bare(typed: string, unit: string): string {
  const text = typed.replace(/[−–]/g, "-").replace(/^\s*(\p{L}\w*\s*=|[~≈=]|about|around|roughly|около|примерно)/iu, "");
  const [, number = "", after = ""] = /^(.*\d)\.?\s*([\p{L}%×][\p{L}\s./-]*)?$/u.exec(text.trim()) ?? [];
  const word = after.split(/[\s.]/)[0]?.toLowerCase();
  const isOurs = !word || word === unit.toLowerCase();
  return isOurs || !(SCALE.test(after) || SCALE.test(unit)) ? number : "";
}

/** What a typed number may mean. "1,056" has two meanings, and text that is no number has none. */
export function meanings(typed: string, unit: string): number[] {
  const text = bare(typed, unit).replace(/(?<=\d)[\s'_](?=\d{3}(\D|$))/g, "");
  const [above = "", below, ...more] = text.split("/");
  if (below === undefined) return plain(above);
  const ratios = plain(above.trim()).flatMap((a) => plain(below.trim()).map((b) => a / b));
  return more.length ? [] : ratios.filter(Number.isFinite);
}

function plain(text: string): number[] {
  const found: number[] = [];
  if (/^[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?$/i.test(text)) found.push(Number(text.replace(",", ".")));
  if (/^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$/.test(text)) found.push(Number(text.replaceAll(",", "")));
  return found;
}

/** The tolerance is allowed in full, however the two numbers round. */
export function isNear(typed: number, value: number, within: number): boolean {
  return Math.abs(typed - value) <= within + 1e-9 * Math.abs(value);
}
