// Draws the figures from ui/charts.py, and again when the theme changes.
(() => {
  const figures = JSON.parse(document.getElementById("charts").textContent);
  const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  const time = (seconds) => {
    const [size, unit] = seconds >= 7200 ? [3600, "h"] : seconds >= 120 ? [60, "min"] : [1, "s"];
    return `${(seconds / size).toLocaleString("en", { maximumFractionDigits: 1 })} ${unit}`;
  };
  // Chart.js gives the labels half of the chart's width at most, and would cut the rest off without a sign.
  function short({ ctx, chart }, text) {
    ctx.save();
    ctx.font = `bold ${Chart.defaults.font.size}px ${Chart.defaults.font.family}`;
    const room = Math.min(240, chart.width / 2 - 24);
    let shown = text;
    for (let kept = Math.min(text.length - 1, 60); kept > 0 && ctx.measureText(shown).width > room; kept--) shown = `…${text.slice(-kept)}`;
    ctx.restore();
    return shown;
  }
  const noGrid = () => ({ grid: { display: false } });
  const STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600];
  const inSeconds = () => ({
    ticks: { maxRotation: 0, autoSkipPadding: 12, callback: time },
    afterBuildTicks(axis) {
      const step = STEPS.find((size) => axis.max <= 8 * size) ?? 3600 * Math.ceil(axis.max / 3600 / 8);
      if (axis.max > 60) axis.ticks = Array.from({ length: Math.floor(axis.max / step) + 1 }, (_, n) => ({ value: n * step }));
    },
  });

  function bars({ labels, series }, colours, options, style = {}) {
    const datasets = series.map(([label, data], index) => ({
      label, data, backgroundColor: colour(colours[index]), borderRadius: 2, maxBarThickness: 28, ...style,
      order: style.grouped === false ? -index : 0, // Where bars overlap, the later series is on top.
    }));
    return { type: "bar", data: { labels, datasets }, options };
  }

  const charts = {
    days: (figure) => bars(figure, ["c1", "c2", "c3", "c4", "c5", "c6", "grey"], {
      scales: { x: { stacked: true, ...noGrid(), ticks: { maxRotation: 0, autoSkipPadding: 16 } }, y: { stacked: true } },
      interaction: { mode: "index" },
    }),
    estimates: (figure) => bars(figure, ["grey", "c1"], {
      indexAxis: "y",
      scales: { x: inSeconds(), y: { ...noGrid(), ticks: { autoSkip: false, callback(row) { return short(this, figure.labels[row]); } } } },
    }),
    history: (figure) => bars(figure, ["grey", "c1"], {
      scales: { x: { ...noGrid(), ticks: { maxRotation: 0, autoSkipPadding: 16 } }, y: inSeconds() },
      interaction: { mode: "index" },
    }),
    // The rows are numbered, since a task can be on two warehouses.
    timeline: (figure) => bars(
      {
        labels: figure.labels.map((_, row) => `${row}`),
        series: figure.series.map(([name, spans]) => [name, spans.map(({ x, y }) => ({ x, y: `${y}` }))]),
      },
      ["c1", "c2", "grey", "c5", "c3"],
      {
        indexAxis: "y",
        scales: {
          x: { min: 0, ...inSeconds() },
          y: {
            ...noGrid(),
            ticks: {
              autoSkip: false,
              callback(row) { return short(this, figure.labels[row]); },
              font: ({ index }) => ({ weight: figure.warehouses.includes(index) ? "bold" : "normal" }),
            },
          },
        },
        plugins: {
          legend: { reverse: true, labels: { filter: ({ datasetIndex }) => figure.series[datasetIndex][1].length } },
          tooltip: {
            callbacks: {
              title: ([{ raw }]) => figure.labels[raw.y],
              label: ({ dataset, raw }) => `${dataset.label}: ${time(raw.x[1] - raw.x[0])}`,
            },
          },
        },
      },
      { grouped: false, borderSkipped: false, borderRadius: 0, minBarLength: 2 },
    ),
  };

  function draw() {
    Object.assign(Chart.defaults, { color: colour("dim"), borderColor: colour("line"), animation: false, maintainAspectRatio: false });
    Object.assign(Chart.defaults.plugins.legend, { align: "end" });
    Object.assign(Chart.defaults.plugins.legend.labels, { boxWidth: 10, boxHeight: 10 });
    Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
    for (const canvas of document.querySelectorAll("canvas[data-chart]")) {
      Chart.getChart(canvas)?.destroy();
      const config = charts[canvas.dataset.chart](figures[canvas.dataset.chart]);
      for (const scale of Object.values(config.options.scales)) scale.grid = { color: colour("line"), ...scale.grid };
      new Chart(canvas, config);
    }
  }

  draw();
  addEventListener("theme", draw);
})();
