// The views that open over the page: a node, a set of cases, and one case. Each is {title, body}.

const heading = (words) => h("h3", {}, words);
const reading = (value) => (absent(value) ? orMissing(null) : typeof value === "number" ? whole(value) : value);
const shellWord = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);
// A GPU is listed while idle, when it slows its link. The generation under load is among its health readings.
const pcieText = (p) => p && `x${p.width ?? "?"}${p.width < p.max_width ? ` of x${p.max_width}` : ""}, up to gen ${p.max_generation ?? "?"}`;

function facts(pairs) {
  const rows = pairs.filter(([, value]) => !absent(value) && value !== "");
  return h("dl", { class: "facts card padded" }, rows.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

function plainTable(heads, rows, numeric = () => false) {
  const align = (i) => ({ class: numeric(i) && "num" });
  return h("div", { class: "card scroll", tabindex: 0 }, h("table", {},
    h("thead", {}, h("tr", {}, heads.map((head, i) => h("th", { scope: "col", ...align(i) }, head)))),
    h("tbody", {}, rows.map((row) => h("tr", {}, row.map((cell, i) => h("td", align(i), cell)))))));
}

function findingRows(findings) {
  const row = (found) => h("article", { class: "finding" },
    found.acknowledged ? badge("known", "known") : badge(found.severity, found.severity === "warn" ? "warning" : found.severity),
    h("div", {}, h("h3", {}, found.summary),
      found.acknowledged ? h("p", {}, h("b", {}, "Acknowledged"), found.acknowledged) : found.step && h("p", {}, h("b", {}, "Next"), prose(found.step))));
  return findings.length > 0 && h("div", { class: "card" }, findings.map(row));
}

/** `spans` are [name, before, after]. One value stands for a reading that did not change. */
function healthTable(spans) {
  const names = [...new Set(spans.flatMap(([, before, after]) => Object.keys({ ...after, ...before })))];
  const cell = (name, [, before, after]) => {
    if (!Object.hasOwn(before, name) && !Object.hasOwn(after, name)) return "";
    const [from, to] = [before[name] ?? null, after[name] ?? null];
    return from === to || !Object.hasOwn(before, name) ? reading(to) : h("span", { class: "changed" }, reading(from), " → ", reading(to));
  };
  return names.length > 0 && plainTable(["Reading", ...spans.map(([name]) => name)], names.map((name) => [name, ...spans.map((span) => cell(name, span))]), (i) => i > 0);
}

const asChart = (title, x, unit, pairs, note = "") =>
  mountChart(h("figure", { class: "chart" }), { title, x, unit, note, series: [{ name: title, points: pairs.filter(([, y]) => y !== null).map(([at, y]) => [at, y, y, y]) }] });

function trendCharts(run, subject) {
  const trends = (run.trends.get(subject) ?? []).filter((trend) => trend[3].length > 1);
  return trends.length > 0 && [heading("Trends"), h("div", { class: "charts" }, trends.map(([, test, unit, points]) => asChart(test, "date", unit, points)))];
}

async function nodeView(run, node) {
  const within = node.cases.filter((one) => one.producer && one.producer.node === one.consumer.node && one.producer.slot !== "host");
  const gpus = gpuRows(node).map((g) => [
    g.device.index, gpuResult(g), percent(g.share), orMissing(g.device.serial), orMissing(pcieText(g.device.pcie)), reading(g.device.nvlinks),
  ]);
  const nics = node.nics.map((nic) => [nic.name, nic.active ? "active" : badge("warn", "down"), nic.link_layer, reading(nic.rate), orMissing(nic.model), orMissing(nic.firmware)]);
  const spans = (new Map(await unpack("node-health")).get(node.name) ?? []).toSorted(([a], [b]) => naturally(a, b));
  const alike = groupBy(spans, ([, before, after]) => Object.keys({ ...before, ...after }).join());
  const body = [
    node.status !== "healthy" && h("p", {}, h("b", {}, node.reason)),
    h("p", {}, tallyBadges(node.cases), h("small", {}, `Last verified: ${node.verified}`)),
    findingRows(run.findings.filter((found) => found.nodes.includes(node.name))),
    node.problem && facts([["Problem", node.problem.reason], ["Code", h("code", {}, node.problem.code)]]),
    [...groupBy(within, (one) => one.kind.test)].map(([test, cases]) => [heading(test), matrix(h("div", { class: "matrix card padded" }), cases)]),
    gpus.length > 0 && [heading("GPUs"), plainTable(["GPU", "Result", "Of peers", "Serial number", "PCIe", "NVLinks"], gpus)],
    nics.length > 0 && [heading("RDMA ports"), plainTable(["Port", "State", "Layer", "Gb/s", "Model", "Firmware"], nics)],
    heading("System"),
    facts([
      ["Labels", labelText(node)], ["GPUs", distinct(gpusOf(node).map((d) => d.model))],
      ...Object.entries(node.system).map(([name, value]) => [name, orMissing(value)]),
      ["Container engine", node.engine?.problem ?? node.engine?.version],
      ...Object.entries(node.runtimes ?? {}).map(([name, found]) => [`Runtime ${name}`, found.problem ?? found.version]),
      ...Object.entries(node.lacks).map(([name, what]) => [`Lacks ${name}`, what]),
    ]),
    trendCharts(run, node.name === "fleet" ? "node:fleet" : node.name), // Plain "fleet" is all nodes.
    heading("Cases"), caseList(node.cases, 10, true),
    spans.length > 0 && [heading("Health, before → after the run"), [...alike.values()].map(healthTable)],
  ];
  return { title: [node.name, " ", verdictBadge(node)], body };
}

function casesView(title, cases, intro = null) {
  const timed = cases.filter((one) => one.bandwidth !== null && one.kind.size);
  const series = [...groupBy(timed, ({ kind }) => [kind.test, kind.link?.kind, kind.isolation].filter(Boolean).join(", "))].map(([name, some]) => ({
    name,
    points: [...groupBy(some, (one) => one.kind.size)].sort(([a], [b]) => a - b).map(([size, alike]) => {
      const speeds = alike.map((one) => one.bandwidth).sort((a, b) => a - b);
      return [size, median(speeds), speeds[0], speeds.at(-1)];
    }),
  }));
  const curve = !intro && series.some(({ points }) => points.length > 1) &&
    h("div", { class: "card padded" }, mountChart(h("figure", { class: "chart" }), { title: "Bandwidth against size", x: "size", unit: "GB/s", note: "", series }));
  return { title, body: [h("p", {}, tallyBadges(cases)), intro, curve, caseList(cases, 20, true)] };
}

function caseHealth(one, health, { names, sets }) {
  const readings = ([schema, values]) => Object.fromEntries(names[schema].map((name, i) => [name, values[i]]));
  const sides = rolesOf(one).filter(([role]) => health[role]).map(([role, end]) => {
    const [before, after, xids, foreign] = health[role];
    const listed = (items) => items && (items.join(", ") || "none");
    const events = end.slot === "host" ? {} : { "Xid events": listed(xids), "foreign processes": listed(foreign) };
    return [`${role}, ${end.place}`, readings(sets[before]), { ...events, ...readings(sets[after]) }];
  });
  const table = healthTable(sides);
  return table && [heading("Health, before → after"), table];
}

async function caseLogs(run, one) {
  const block = run.logs[one.at];
  if (block === undefined) return null;
  if (block < 0) return [heading("Logs"), h("p", { class: "muted" }, "Left out to keep this file small. They are in results.json and the run's logs folder.")];
  const logs = (await unpack(`logs-${block}`))[one.at];
  return [heading("Logs"), logs.map(([name, text]) => [h("h4", {}, name), h("pre", { tabindex: 0 }, text)])];
}

function endText(end) {
  const device = end.node.devices.find((d) => d.id === end.device);
  const about = [device?.model, device?.serial && `serial ${device.serial}`, end.nic].filter(Boolean).join(", ");
  return [nodeLink(end.node.name, end.place), " ", about, end.slot !== "host" && h("small", { class: "under" }, end.device)];
}

function caseFacts(run, one, detail) {
  const { kind } = one;
  const { kind: link, nominal, detail: linkDetail } = kind.link ?? {};
  const share = nominal && one.bandwidth !== null ? `, of which this is ${Math.round((100 * one.bandwidth) / nominal)} %` : "";
  return facts([
    ...rolesOf(one).map(([role, end]) => [role[0].toUpperCase() + role.slice(1), endText(end)]),
    ["Test", [kind.test, kind.workload !== kind.test && kind.workload, kind.options, kind.check, kind.sized, kind.load !== "alone" && kind.load].filter(Boolean).join(" · ")],
    ["Roles", [kind.runtime, kind.isolation && `isolation ${kind.isolation}`, kind.same_pid && "same PID", kind.image].filter(Boolean).join(" · ")],
    ["Link", link && `${link}${linkDetail ? ` (${linkDetail})` : ""}${nominal ? `, nominal ${figure(nominal)} GB/s${share}` : ""}`],
    ["Of peers", one.share !== null && percent(one.share)],
    ["Checked", detail.moved ? `${whole(detail.moved[0])} of the ${count(detail.moved[1], "byte")} moved` : detail.bytes ? `${count(detail.bytes, "byte")}${detail.transfers ? ` in each of ${count(detail.transfers, "transfer")}` : ""}` : "no bytes"],
    ["Ran", "started" in detail && `${dateText(run.origin + detail.started)} UTC${detail.seconds ? `, for ${detail.seconds} s` : ""}`],
    ...Object.entries(detail.notes ?? {}),
    ["Id", h("code", {}, one.id)],
  ]);
}

async function caseView(run, one) {
  const block = await unpack(`details-${Math.floor(one.at / run.block)}`);
  const detail = block.cases[one.at % run.block];
  const namesOf = (row) => block.metrics[row.metrics]?.[0] ?? [];
  const first = block.cases.slice(0, one.at % run.block).reduce((sum, earlier) => sum + namesOf(earlier).length, 0);
  const metrics = namesOf(detail).map((name, i) => {
    const values = block.figures.slice(4 * (first + i), 4 * (first + i + 1));
    const [unit, method, samples, better] = block.metrics[detail.metrics][1][i];
    return [[name, h("small", { class: "under" }, [method, better && `${better} is better`].filter(Boolean).join("; "))], h("b", {}, `${figure(values[0])} ${unit}`), ...values.slice(1).map(figure), whole(samples)];
  });
  const outcome = [
    ["Reason", one.reason], ["Code", one.code && h("code", {}, one.code)], ["Damage", detail.damage],
    ["Refusal", detail.refusal && `${detail.refusal}${one.mark === "refused" ? ", as the test expects. No bytes moved." : ""}`],
    ["Failed first", detail.end], ["Injected fault", one.kind.inject],
    ...(detail.warnings ?? []).map((warning) => ["Warning", warning]),
    ...(detail.attempts ?? []).map((attempt) => ["Other attempt", attempt]),
    ["Next step", Object.hasOwn(run.steps, one.code) && prose(run.steps[one.code])],
  ];
  const body = [
    outcome.some(([, value]) => value) && facts(outcome),
    findingRows(run.findings.filter((found) => found.cases.includes(one.at))),
    caseFacts(run, one, detail),
    heading("Repeat it"),
    one.kind.retest
      ? h("p", { class: "muted" }, "The run added this case to look for a fault or to tell suspects apart, so no scenario has it.")
      : h("div", { class: "command" }, h("code", {}, `${run.command} ${shellWord(one.id)}`), h("button", { class: "copy", type: "button" }, "Copy")),
    await caseLogs(run, one),
    metrics.length > 0 && [heading("Figures"), plainTable(["Figure", "Median", "Low", "High", "p99", "Samples"], metrics, (i) => i > 0)],
    detail.soak && h("div", { class: "card padded" }, asChart("Bandwidth over time", "seconds", "GB/s", detail.soak)),
    trendCharts(run, one.id),
    detail.health && caseHealth(one, detail.health, block),
    detail.trimmed && h("p", { class: "muted" }, "Some of this case's readings were left out to keep this file small. They are in results.json."),
  ];
  return { title: [pathText(one), " ", badge(one.mark)], body };
}
