// Bundle the site's script and style, with KaTeX and the licences of all that goes in.

import { copyFileSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

const outdir = "../autograder/publish/site/built";
const KATEX = "node_modules/katex/dist/katex.min.js";

const onlyWoff2 = {
  name: "only-woff2",
  setup({ onLoad }) {
    onLoad({ filter: /katex\.min\.css$/ }, ({ path }) => ({
      contents: readFileSync(path, "utf8").replace(/,url\([^)]+\.(woff|ttf)\) format\("\w+"\)/g, ""),
      loader: "css",
    }));
  },
};

function licence(folder) {
  const { name, version } = JSON.parse(readFileSync(`${folder}/package.json`, "utf8"));
  const file = readdirSync(folder).find((each) => /^licen[cs]e/i.test(each));
  return `${name} ${version}\n\n${readFileSync(`${folder}/${file}`, "utf8").trim()}\n`;
}

rmSync(outdir, { recursive: true, force: true });
const { metafile } = await build({
  entryPoints: [
    { in: "src/site/index.ts", out: "site" },
    { in: "src/site/worker.ts", out: "worker" },
    { in: "style/site.css", out: "site" },
  ],
  outdir,
  bundle: true,
  minify: true,
  metafile: true,
  target: ["chrome111", "firefox115", "safari16.4"],
  loader: { ".woff2": "file" },
  assetNames: "[name]",
  plugins: [onlyWoff2],
});
// The build and the grader set formulas with this one. No page loads it.
copyFileSync(KATEX, "../autograder/formats/built/katex.js");
copyFileSync("node_modules/katex/LICENSE", "../autograder/formats/built/LICENSE-katex.txt");
const packages = Object.keys(metafile.inputs).flatMap((input) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(input)?.[0] ?? []);
writeFileSync(`${outdir}/LICENSES.txt`, [...new Set(packages)].sort().map(licence).join("\n\n"));
