// One head of attention in bf16, under a card's roof.

import { h } from "../panel/dom.js";
import { t } from "../panel/labels.js";
import type { Card, Picture } from "../panel/types.js";
import { frame, key, shape, short, Slider, upTo, whole, words } from "./parts.js";

const PLOT = { left: 44, right: 410, top: 24, bottom: 270 };
const INTENSITIES = [1, 10, 100, 1000, 10_000, 100_000];
const TFLOPS = [1, 10, 100, 1000, 10_000];

/** The axes are the same for every card, so that a change of card is seen to move the roof. */
function along(value: number, ticks: number[], from: number, to: number): number {
  return from + (to - from) * Math.min(1, Math.max(0, Math.log10(value) / (ticks.length - 1)));
}

const x = (intensity: number) => along(intensity, INTENSITIES, PLOT.left, PLOT.right);
const y = (flopsPerS: number) => along(flopsPerS / 1e12, TFLOPS, PLOT.bottom, PLOT.top);
const rate = (card: Card, intensity: number) => Math.min(card.flops_per_s, intensity * card.bytes_per_s);

function axes(): SVGElement[] {
  return [
    shape("path", { d: `M${PLOT.left} ${PLOT.top}V${PLOT.bottom}H${PLOT.right}`, class: "fc-axis" }),
    ...INTENSITIES.slice(0, -1).map((tick) => words(x(tick), PLOT.bottom + 16, String(tick))),
    ...TFLOPS.slice(0, -1).map((tick) => words(PLOT.left - 6, y(tick * 1e12) + 4, String(tick), "end")),
    words(4, 14, "TFLOP/s", "start", "fc-label"),
    words(PLOT.right, PLOT.bottom + 34, t("arithmetic intensity, FLOP per byte"), "end", "fc-label"),
  ];
}

export function roofline(given: Extract<Picture, { kind: "roofline" }>): HTMLElement {
  const powers = (first: number, count: number) => upTo(count).map((n) => first * 2 ** (n - 1));
  const T = new Slider("T", powers(16, 14), whole(given.T, 4096, 2 ** 17));
  const d = new Slider("d", powers(16, 6), whole(given.d, 64, 512));
  const cards = h("select", {}, ...given.cards.map((card) => h("option", {}, card.name)));
  cards.selectedIndex = Math.max(0, given.cards.findIndex((card) => card.name === (given.card ?? "RTX 4080")));
  const controls = [h("label", { class: "fc-slider" }, h("span", {}, t("GPU")), cards), T.node, d.node];

  return frame("roofline", [PLOT.right + 10, PLOT.bottom + 40], controls, () => {
    const card = given.cards[cards.selectedIndex] as Card;
    const ridge = card.flops_per_s / card.bytes_per_s;
    const naive = d.value / (2 + (2 * d.value) / T.value);
    const points = [
      { name: t("Naive attention"), intensity: naive, look: "fc-newest" },
      { name: t("S and P stay on the chip"), intensity: T.value / 2, look: "fc-computed" },
    ];
    const start = Math.max(1, 1e12 / card.bytes_per_s);
    const peak = y(card.flops_per_s);
    const values = { card: card.name };
    return {
      shapes: [
        ...axes(),
        shape("path", { d: `M${x(ridge)} ${peak}V${PLOT.bottom}`, class: "fc-guide" }),
        shape("path", { d: `M${x(start)} ${y(rate(card, start))}L${x(ridge)} ${peak}H${PLOT.right}`, class: "fc-roof" }),
        words(x(ridge) + 5, PLOT.bottom - 6, t("ridge {ridge}", { ridge: short(ridge) }), "start"),
        words(PLOT.right, peak - 12, `${short(card.flops_per_s / 1e12)} TFLOP/s`, "end"),
        ...points.map(({ intensity, look }) => shape("circle", { cx: x(intensity), cy: y(rate(card, intensity)), r: 7, class: look })),
      ],
      headline:
        naive < ridge ? t("On the {card}, naive attention is memory-bound", values) : t("On the {card}, naive attention is compute-bound", values),
      notes: [
        ...points.map(({ name, intensity, look }) => {
          const share = Math.round((100 * rate(card, intensity)) / card.flops_per_s);
          return key(look, t("{name}: {intensity} FLOP per byte, at most {share}% of the peak", { name, intensity: short(intensity), share }));
        }),
        h("span", { class: "fc-quiet" }, t("Modelled from the vendor's peak rates, in bf16.")),
      ],
    };
  });
}
