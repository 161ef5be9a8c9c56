"use strict";

// The address holds the choice, as #run=NAME&workload=NAME, so a view can be linked to.
const runs = document.getElementById("run");
const articles = [...document.querySelectorAll("article")];
const address = (run, workload) => "#" + new URLSearchParams({ run, workload });
const chosen = (name) => new URLSearchParams(location.hash.slice(1)).get(name);

function show() {
  const named = articles.filter((a) => a.dataset.run === chosen("run"));
  const ofRun = named.length ? named : articles.filter((a) => a.dataset.run === runs.options[0].value);
  const [overview, ...workloads] = ofRun;
  const fallback = workloads.length === 1 ? workloads[0] : overview;
  const shown = ofRun.find((a) => a.dataset.workload === chosen("workload")) ?? fallback;

  runs.value = shown.dataset.run;
  for (const article of articles) article.hidden = article !== shown;
  for (const nav of document.querySelectorAll("nav")) nav.hidden = nav.dataset.run !== runs.value;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = String(link.dataset.workload === shown.dataset.workload);
  }
}

// Each row of a charted table brings up its own chart.
function linkRowsToCharts(section) {
  const rows = section.querySelectorAll("tbody tr");
  const charts = section.querySelectorAll("figure");
  const choose = (index) => rows.forEach((row, i) => {
    row.ariaCurrent = String(i === index);
    charts[i].hidden = i !== index;
  });
  rows.forEach((row, i) => {
    row.tabIndex = 0;
    row.onclick = row.onfocus = () => choose(i);
  });
  choose(0);
}

for (const link of document.querySelectorAll("a[data-workload]")) {
  link.href = address(link.closest("[data-run]").dataset.run, link.dataset.workload);
}
document.querySelectorAll(".charted").forEach(linkRowsToCharts);
runs.onchange = () => { location.hash = address(runs.value, chosen("workload") ?? ""); };
addEventListener("hashchange", show);
show();
