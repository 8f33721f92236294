/**
 * @typedef {{kind: "context", responses: number[], sizes: number[], compactions: number[], limit: number,
 *   threshold: number | null, yMax: number}} ContextChart
 * @typedef {{kind: "breakEven", curve: {turn: number, compacted: number, stayed: number}[],
 *   breakEvenTurn: number | null}} BreakEvenChart
 * @typedef {{limit: string, compactionsPerDay: number, tokensRead: number, annotation: string | null}} SimulationPoint
 * @typedef {{kind: "simulation", points: SimulationPoint[]}} SimulationChart
 * @typedef {{options: Omit<uPlot.Options, "width">, data: uPlot.AlignedData}} PlotConfig
 */

// In `BreakEvenChart.curve`, `compacted` and `stayed` are the cumulative costs with and without a compaction.

// A canvas is not redrawn with the print stylesheet's theme, so these colors are legible on both white and black.
const BLUE = "#2f81f7";
const RED = "#e5534b";
const AMBER = "#c98a10";
const GREEN = "#2da44e";
const PURPLE = "#a371f7";
const GRAY = "#7d8590";
const GRID_COLOR = "#7d859028";

const compactNumberFormat = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @type {uPlot.Series.Value} */
const formatInteger = (_, value) => (value == null ? "–" : Math.round(value).toLocaleString("en"));

/**
 * @param {string} xLabel
 * @param {boolean} hasIntegerTicks restricts the ticks of the x-axis to integers
 * @returns {uPlot.Axis[]}
 */
function buildAxes(xLabel, hasIntegerTicks) {
  const style = { stroke: GRAY, grid: { stroke: GRID_COLOR, width: 1 }, ticks: { show: false } };
  const integerSteps = [1, 10, 100, 1e3, 1e4, 1e5, 1e6].flatMap((scale) => [scale, 2 * scale, 5 * scale]);
  return [
    {
      ...style,
      ...(hasIntegerTicks && { incrs: integerSteps }),
      label: xLabel,
      size: 24,
      labelSize: 18,
      labelFont: "12px system-ui",
      space: 70,
    },
    {
      ...style,
      size: 46,
      values: (_, ticks) => ticks.map((tick) => compactNumberFormat.format(tick).replace("K", "k")),
    },
  ];
}

/**
 * Builds a series of markers that are not connected by a line.
 * @param {string} label
 * @param {string} color
 * @param {number} size the diameter of a marker in CSS pixels
 * @returns {uPlot.Series}
 */
function buildMarkerSeries(label, color, size) {
  return { label, stroke: color, paths: () => null, value: formatInteger, points: { show: true, size, fill: color } };
}

/**
 * @param {ContextChart} chart
 * @returns {PlotConfig}
 */
function buildContextPlot({ responses, sizes, compactions, limit, threshold, yMax }) {
  const compactionResponses = new Set(compactions);
  // A horizontal line needs two points, even if the session has only one response.
  const xValues = responses.length > 1 ? responses : [1, 2];
  const lineStyle = { points: { show: false }, value: formatInteger };
  return {
    data: [
      xValues,
      xValues.map((_, index) => sizes[index] ?? null),
      xValues.map(() => limit),
      xValues.map(() => threshold),
      xValues.map((response, index) => (compactionResponses.has(response) ? sizes[index] : null)),
    ],
    options: {
      height: 200,
      scales: { x: { time: false }, y: { range: [0, yMax] } },
      axes: buildAxes("Responses", true),
      series: [
        { label: "Response", value: formatInteger },
        { label: "Tokens", stroke: BLUE, fill: `${BLUE}22`, width: 1.5, value: formatInteger },
        { ...lineStyle, label: "Limit", stroke: RED },
        { ...lineStyle, label: "Alert", stroke: AMBER, dash: [4, 4] },
        buildMarkerSeries("Compaction", PURPLE, compactions.length > 40 ? 3 : 7),
      ],
    },
  };
}

/**
 * @param {BreakEvenChart} chart
 * @returns {PlotConfig}
 */
function buildBreakEvenPlot({ curve, breakEvenTurn }) {
  // The curve is truncated so that the range around the break-even point is large enough to read.
  const visibleCosts = curve.slice(0, Math.max(10, 2.5 * (breakEvenTurn ?? curve.length)));
  const lineStyle = { width: 2, value: formatInteger, points: { show: false } };
  return {
    data: [
      visibleCosts.map((cost) => cost.turn),
      visibleCosts.map((cost) => cost.compacted),
      visibleCosts.map((cost) => cost.stayed),
      visibleCosts.map((cost) => (cost.turn === breakEvenTurn ? cost.compacted : null)),
    ],
    options: {
      height: 260,
      scales: { x: { time: false }, y: { range: (_, _min, max) => [0, max * 1.05] } },
      axes: buildAxes("Responses after the compaction", true),
      series: [
        { label: "Response", value: formatInteger },
        { ...lineStyle, label: "Compacted", stroke: BLUE },
        { ...lineStyle, label: "Not compacted", stroke: AMBER, dash: [6, 4] },
        buildMarkerSeries("Break-even", GREEN, 11),
      ],
    },
  };
}

/**
 * Labels each point with its limit. A point without an annotation is skipped if its label would overlap another.
 * @param {uPlot} plot
 * @param {SimulationPoint[]} points
 */
function drawLimitLabels(plot, points) {
  const { ctx, bbox } = plot;
  const labelHeight = 12 * devicePixelRatio;
  const labelWidth = 90 * devicePixelRatio;
  const gap = 6 * devicePixelRatio;
  ctx.save();
  ctx.font = `${labelHeight}px system-ui`;
  ctx.textBaseline = "bottom";
  /** @type {{x: number, y: number}[]} */
  const labelPositions = [];
  const annotatedPoints = points.filter((point) => point.annotation);
  const otherPoints = points.filter((point) => !point.annotation);
  for (const { limit, compactionsPerDay, tokensRead, annotation } of [...annotatedPoints, ...otherPoints]) {
    const x = plot.valToPos(compactionsPerDay, "x", true);
    const y = plot.valToPos(tokensRead, "y", true);
    const isOverlapping = labelPositions.some(
      (position) => Math.abs(position.y - y) < labelHeight && Math.abs(position.x - x) < labelWidth,
    );
    if (isOverlapping && !annotation) continue;
    labelPositions.push({ x, y });
    const label = annotation ? `${limit} (${annotation})` : limit;
    const isNearRightEdge = x > bbox.left + bbox.width * 0.7;
    ctx.fillStyle = annotation === "recommended" ? GREEN : GRAY;
    if (isNearRightEdge) {
      ctx.textAlign = "right";
      ctx.fillText(label, x, y - gap / 0.7);
    } else {
      ctx.textAlign = "left";
      ctx.fillText(label, x + gap, y - gap / 2);
    }
  }
  ctx.restore();
}

/**
 * @param {SimulationChart} chart
 * @returns {PlotConfig}
 */
function buildSimulationPlot({ points }) {
  return {
    data: [
      points.map((point) => point.compactionsPerDay),
      points.map((point) => point.tokensRead),
      points.map((point) => (point.annotation === "recommended" ? point.tokensRead : null)),
    ],
    options: {
      height: 320,
      scales: {
        x: { time: false, range: (_, _min, max) => [0, max * 1.05 || 1] },
        y: { range: (_, _min, max) => [0, max * 1.1] },
      },
      axes: buildAxes("Compactions a day", false),
      hooks: { draw: [(plot) => drawLimitLabels(plot, points)] },
      series: [
        { label: "Compactions a day", value: (_, rate) => rate?.toFixed(1) ?? "–" },
        {
          label: "Tokens read",
          stroke: BLUE,
          width: 2,
          value: formatInteger,
          points: { show: true, size: 7, fill: BLUE },
        },
        buildMarkerSeries("Recommended", GREEN, 13),
      ],
    },
  };
}

/**
 * @param {ContextChart | BreakEvenChart | SimulationChart} chart
 * @returns {PlotConfig}
 */
function buildPlot(chart) {
  switch (chart.kind) {
    case "context":
      return buildContextPlot(chart);
    case "breakEven":
      return buildBreakEvenPlot(chart);
    case "simulation":
      return buildSimulationPlot(chart);
  }
}

for (const container of /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll(".chart"))) {
  const { options, data } = buildPlot(JSON.parse(container.textContent ?? ""));
  const plot = new uPlot({ ...options, width: container.clientWidth }, data, container);
  const resizePlot = () => {
    if (plot.width !== container.clientWidth) {
      plot.setSize({ width: container.clientWidth, height: options.height });
    }
  };
  addEventListener("resize", resizePlot);
  matchMedia("print").addEventListener("change", resizePlot);
}
