"use strict";(self.rspackChunkflashcourse=self.rspackChunkflashcourse||[]).push([[1],{23(e,t,r){var o=r(24),a=r.n(o),c=r(25),n=r.n(c),i=r(26),p=r(27),f=n()(a());f.i(i.A),f.i(p.A),f.push([e.id,`body {
  --fc-text: var(--jp-content-font-color1);
  --fc-quiet: var(--jp-content-font-color2);
  --fc-paper: var(--jp-layout-color0);
  --fc-shade: var(--jp-cell-editor-background);
  --fc-line: var(--jp-border-color2);
  --fc-accent: var(--jp-content-link-color);
  --fc-good: var(--jp-success-color1);
  --fc-bad: var(--jp-error-color1);
  --fc-warn: var(--jp-warn-color1);
  --fc-font: var(--jp-content-font-family);
  --fc-mono: var(--jp-code-font-family);
  --fc-size: var(--jp-content-font-size1);
}

.fc-mount { margin: 4px 0 2px calc(var(--jp-cell-prompt-width) + var(--jp-cell-collapser-width)); }
@media (max-width: 760px) { .fc-mount { margin-left: var(--jp-cell-collapser-width); } }
.fc .jp-RenderedHTMLCommon { padding: 0; overflow: visible; }
.fc button.jp-mod-styled { height: 26px; padding: 0 12px; line-height: 24px; letter-spacing: 0; }
.fc button.jp-mod-styled:not(.jp-mod-accept) { color: var(--jp-ui-font-color1); background: var(--jp-layout-color2); }
.fc input.jp-mod-styled { height: 26px; }
.fc-exercise { margin-top: 0; }

.fc-replaced > :not(.fc-mount) { display: none !important; }
.jp-Notebook .jp-Cell.fc-replaced:not(:has(.fc-mount)) { padding: 0; border: 0; }

/* The Check button runs these, so they show one line until they are chosen. */
.fc-check:not(.jp-mod-active) .jp-InputArea-editor { opacity: 0.7; }
.fc-check:not(.jp-mod-active) .cm-editor { max-height: calc(var(--jp-code-line-height) * var(--jp-code-font-size) + 7px); overflow: hidden; }
.fc-check:not(.jp-mod-active) .cm-scroller { overflow: hidden; }

.jp-CodeCell.fc-veiled .jp-OutputArea > * { display: none; }
.jp-CodeCell.fc-veiled .jp-OutputArea:has(.jp-OutputArea-child)::before,
.jp-MarkdownCell.fc-veiled > .jp-Cell-inputWrapper .jp-RenderedMarkdown::before {
  content: var(--fc-veil);
  display: block;
  margin-bottom: 1em;
  color: var(--fc-quiet);
  font-style: italic;
}
.jp-CodeCell.fc-veiled .jp-OutputArea:has(.jp-OutputArea-child)::before { margin: 4px 0 0 var(--jp-cell-prompt-width); }
.jp-MarkdownCell.fc-veiled > .jp-Cell-inputWrapper .jp-RenderedMarkdown > :first-child { display: none; }

#flashcourse-progress { min-width: var(--jp-sidebar-min-width); padding: 10px; overflow-y: auto; background: var(--jp-layout-color1); --fc-size: var(--jp-ui-font-size1); }
#flashcourse-progress li a { overflow: hidden; text-overflow: ellipsis; white-space: nowrap; }
`,""]),r.d(t,{},{A:f})},26(e,t,r){var o=r(24),a=r.n(o),c=r(25),n=(r.n(c))()(a());n.push([e.id,`/* Each front end defines these: --fc-text, --fc-quiet, --fc-paper, --fc-shade, --fc-line, --fc-accent,
   --fc-good, --fc-bad, --fc-warn, --fc-font, --fc-mono and --fc-size. */

.fc { color: var(--fc-text); font: var(--fc-size) / 1.5 var(--fc-font); overflow-wrap: anywhere; }
.fc [hidden] { display: none !important; }
.fc code, .fc pre, .fc-printed { font-family: var(--fc-mono); font-size: 0.93em; }
.fc ul.fc-tests, .fc-lesson ul { list-style: none; margin: 0; padding: 0; }
.fc :focus-visible, .fc-term:focus-visible { outline: 2px solid var(--fc-accent) !important; outline-offset: 1px !important; }
.fc progress { accent-color: var(--fc-accent); }
.fc summary { cursor: pointer; color: var(--fc-quiet); }
.fc-quiet { color: var(--fc-quiet); }
.fc-points { color: var(--fc-quiet); white-space: nowrap; font-variant-numeric: tabular-nums; }
.fc-problem { color: var(--fc-bad); }
.fc-warning { margin-top: 8px; padding: 6px 10px; border: 2px solid var(--fc-warn); font-weight: 600; }
.fc-stale { opacity: 0.55; filter: grayscale(1); }

.fc-bar { display: flex; flex-wrap: wrap; align-items: center; gap: 6px; }
.fc-bar progress { width: 7em; }
.fc-status { margin-left: auto; font-weight: 600; }
.fc .fc-button { cursor: pointer; }
.fc .fc-button[aria-disabled="true"] { cursor: default; opacity: 0.45; }

.fc-sign { display: inline-block; min-width: 1em; text-align: center; font-weight: 700; color: var(--fc-quiet); }
.fc-sign[data-state="passed"] { color: var(--fc-good); }
.fc-sign[data-state="failed"] { color: var(--fc-bad); }
.fc-sign[data-state="not checked here"] { color: var(--fc-warn); }

.fc-exercise, .fc-quiz, .fc-predict { padding: 8px 12px; border: 1px solid var(--fc-line); border-left: 4px solid var(--fc-line); }
.fc-predict { border-left-color: var(--fc-accent); }
.fc-predict input { flex: 1 1 12em; min-width: 0; }
section.fc[data-state="passed"] { border-left-color: var(--fc-good); }
section.fc[data-state="failed"] { border-left-color: var(--fc-bad); }

.fc-exercise { container-type: inline-size; }
.fc-test { display: grid; grid-template-columns: auto minmax(6em, 13em) 1fr auto; gap: 0 8px; align-items: baseline; padding: 4px 0; border-top: 1px solid var(--fc-shade); }
.fc-test:first-child { margin-top: 8px; }
.fc-test .fc-button { margin-top: 4px; }
.fc-said { min-width: 0; }
.fc-rule { font-weight: 600; }
.fc-details, .fc-rule { white-space: pre-wrap; }
.fc-printed { padding-left: 8px; border-left: 2px solid var(--fc-line); }
.fc-notes { font-size: 0.9em; }
@container (max-width: 36em) {
  .fc-test { grid-template-columns: auto 1fr auto; }
  .fc-said { grid-row: 2; grid-column: 2 / -1; }
}
.fc .fc-ran pre { margin: 8px 0 0; padding: 6px 8px; overflow-x: auto; white-space: pre; }
.fc .fc-ran p { margin: 8px 0 0; }
.fc-versions { margin-top: 8px; }
.fc .fc-versions pre { max-height: 14em; margin: 8px 0 4px; padding: 6px 8px; overflow: auto; background: var(--fc-shade); }
.fc .fc-ran .fc-example { background: var(--fc-shade); }
.fc-hint { margin-top: 8px; padding: 6px 10px; background: var(--fc-shade); }
.fc .fc-hint p, .fc .fc-reason p { margin: 2px 0; }
.fc-blamed { background: color-mix(in srgb, var(--fc-bad) 22%, transparent) !important; box-shadow: inset 3px 0 var(--fc-bad); }

.fc-option { display: flex; align-items: baseline; gap: 8px; padding: 3px 0; cursor: pointer; }
.fc-option input { flex: none; accent-color: var(--fc-accent); }
.fc-quiz .fc-bar, .fc-verdict:not(:empty), .fc-reason { margin-top: 6px; }
.fc-score { margin: 10px 0; font-weight: 600; }

.fc-term { cursor: help; text-decoration: underline dotted; }
.fc-tip { position: fixed; z-index: 10000; box-sizing: border-box; width: max-content; max-width: min(26em, 100vw - 8px); padding: 6px 10px; background: var(--fc-paper); border: 1px solid var(--fc-line); box-shadow: 0 2px 8px #0005; pointer-events: none; }

.fc-progress > progress { width: 100%; margin-top: 6px; }
.fc-route { margin: 14px 0 6px; color: var(--fc-quiet); font-size: 0.85em; font-weight: 600; letter-spacing: 0.06em; text-transform: uppercase; }
.fc-lessons { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(19em, 100%), 1fr)); gap: 8px; }
.fc-lesson { padding: 8px 10px; border: 1px solid var(--fc-line); }
.fc-title, .fc-lesson li { display: flex; align-items: baseline; gap: 6px; }
.fc-title { font-weight: 600; }
.fc-lesson .fc-points { margin-left: auto; font-weight: 400; }
.fc-lesson a { color: var(--fc-accent); text-decoration: none; }
.fc-lesson a:hover { text-decoration: underline; }
`,""]),r.d(t,{},{A:n})},27(e,t,r){var o=r(24),a=r.n(o),c=r(25),n=(r.n(c))()(a());n.push([e.id,`.fc-picture { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(19em, 100%), 1fr)); gap: 12px 24px; align-items: start; margin: 0; padding: 12px; border: 1px solid var(--fc-line); }
.fc-picture > svg { width: 100%; max-height: 24em; }
.fc-picture text { fill: var(--fc-text); font-size: 12px; }
.fc-picture text.fc-label { fill: var(--fc-quiet); font-weight: 600; }
.fc-picture figcaption > div { margin-top: 4px; }
.fc-controls { display: grid; gap: 4px; margin-bottom: 10px; }
.fc-slider { display: grid; grid-template-columns: 5em minmax(0, 1fr) 4em; gap: 8px; align-items: center; }
.fc-slider input { min-width: 0; accent-color: var(--fc-accent); }
.fc-slider select { padding: 3px; color: var(--fc-text); background: var(--fc-paper); border: 1px solid var(--fc-line); font: inherit; }
.fc-slider input[type="text"] { grid-column: 2 / -1; }
.fc-keys { display: flex; flex-wrap: wrap; gap: 0 14px; }
.fc-key { display: inline-block; width: 0.8em; height: 0.8em; margin-right: 6px; background: var(--fc-paint); border: 1px solid var(--fc-quiet); }

/* Okabe and Ito's colours, as in the plots. */
.fc-computed { --fc-paint: #0072b2; }
.fc-masked { --fc-paint: #e69f00; }
.fc-newest { --fc-paint: #d55e00; }
.fc-skipped { --fc-paint: #8885; }
.fc-waiting { --fc-paint: var(--fc-paper); }
.fc-picture :is(rect, circle, path) { fill: var(--fc-paint, none); }
.fc-tile, .fc-axis { stroke: #888; }
.fc-guide, .fc-was { stroke: #888; stroke-dasharray: 4 3; }
.fc-now, .fc-roof { stroke: var(--fc-text); stroke-width: 2.5; }
.fc-cross { stroke: black; }
`,""]),r.d(t,{},{A:n})},25(e){e.exports=function(e){var t=[];return t.toString=function(){return this.map(function(t){var r="",o=void 0!==t[5];return t[4]&&(r+="@supports (".concat(t[4],") {")),t[2]&&(r+="@media ".concat(t[2]," {")),o&&(r+="@layer".concat(t[5].length>0?" ".concat(t[5]):""," {")),r+=e(t),o&&(r+="}"),t[2]&&(r+="}"),t[4]&&(r+="}"),r}).join("")},t.i=function(e,r,o,a,c){"string"==typeof e&&(e=[[null,e,void 0]]);var n={};if(o)for(var i=0;i<this.length;i++){var p=this[i][0];null!=p&&(n[p]=!0)}for(var f=0;f<e.length;f++){var s=[].concat(e[f]);o&&n[s[0]]||(void 0!==c&&(void 0===s[5]||(s[1]="@layer".concat(s[5].length>0?" ".concat(s[5]):""," {").concat(s[1],"}")),s[5]=c),r&&(s[2]&&(s[1]="@media ".concat(s[2]," {").concat(s[1],"}")),s[2]=r),a&&(s[4]?(s[1]="@supports (".concat(s[4],") {").concat(s[1],"}"),s[4]=a):s[4]="".concat(a)),t.push(s))}},t}},24(e){e.exports=function(e){return e[1]}},16(e,t,r){r.r(t);var o=r(17),a=r.n(o),c=r(18),n=r.n(c),i=r(19),p=r.n(i),f=r(20),s=r.n(f),l=r(21),d=r.n(l),u=r(22),m=r.n(u),v=r(23),g={};g.styleTagTransform=m(),g.setAttributes=s(),g.insert=p().bind(null,"head"),g.domAPI=n(),g.insertStyleElement=d(),a()(v.A,g);let x=v.A&&v.A.locals?v.A.locals:void 0;r.d(t,{},{default:x})},17(e){var t=[];function r(e){for(var r=-1,o=0;o<t.length;o++)if(t[o].identifier===e){r=o;break}return r}function o(e,o){for(var a={},c=[],n=0;n<e.length;n++){var i=e[n],p=o.base?i[0]+o.base:i[0],f=a[p]||0,s="".concat(p," ").concat(f);a[p]=f+1;var l=r(s),d={css:i[1],media:i[2],sourceMap:i[3],supports:i[4],layer:i[5]};if(-1!==l)t[l].references++,t[l].updater(d);else{var u=function(e,t){var r=t.domAPI(t);return r.update(e),function(t){t?(t.css!==e.css||t.media!==e.media||t.sourceMap!==e.sourceMap||t.supports!==e.supports||t.layer!==e.layer)&&r.update(e=t):r.remove()}}(d,o);o.byIndex=n,t.splice(n,0,{identifier:s,updater:u,references:1})}c.push(s)}return c}e.exports=function(e,a){var c=o(e=e||[],a=a||{});return function(e){e=e||[];for(var n=0;n<c.length;n++){var i=r(c[n]);t[i].references--}for(var p=o(e,a),f=0;f<c.length;f++){var s=r(c[f]);0===t[s].references&&(t[s].updater(),t.splice(s,1))}c=p}}},19(e){var t={};e.exports=function(e,r){var o=function(e){if(void 0===t[e]){var r=document.querySelector(e);if(window.HTMLIFrameElement&&r instanceof window.HTMLIFrameElement)try{r=r.contentDocument.head}catch(e){r=null}t[e]=r}return t[e]}(e);if(!o)throw Error("Couldn't find a style target. This probably means that the value for the 'insert' parameter is invalid.");o.appendChild(r)}},21(e){e.exports=function(e){var t=document.createElement("style");return e.setAttributes(t,e.attributes),e.insert(t,e.options),t}},20(e,t,r){e.exports=function(e){var t=r.nc;t&&e.setAttribute("nonce",t)}},18(e){e.exports=function(e){if("u"<typeof document)return{update:function(){},remove:function(){}};var t=e.insertStyleElement(e);return{update:function(r){var o,a,c;o="",r.supports&&(o+="@supports (".concat(r.supports,") {")),r.media&&(o+="@media ".concat(r.media," {")),(a=void 0!==r.layer)&&(o+="@layer".concat(r.layer.length>0?" ".concat(r.layer):""," {")),o+=r.css,a&&(o+="}"),r.media&&(o+="}"),r.supports&&(o+="}"),(c=r.sourceMap)&&"u">typeof btoa&&(o+="\n/*# sourceMappingURL=data:application/json;base64,".concat(btoa(unescape(encodeURIComponent(JSON.stringify(c))))," */")),e.styleTagTransform(o,t,e.options)},remove:function(){var e;null===(e=t).parentNode||e.parentNode.removeChild(e)}}}},22(e){e.exports=function(e,t){if(t.styleSheet)t.styleSheet.cssText=e;else{for(;t.firstChild;)t.removeChild(t.firstChild);t.appendChild(document.createTextNode(e))}}}}]);