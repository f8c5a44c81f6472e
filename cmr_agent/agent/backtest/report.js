// Draws each chart once it has a width, which inside a closed alarm is when that is opened.
const drawWhenShown = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) {
    if (!contentRect.width || target.closest("details:not([open])")) continue;
    drawWhenShown.unobserve(target);
    requestAnimationFrame(() => {
      const data = JSON.parse(target.removeChild(target.firstElementChild).textContent);
      const options = { timeZone: document.body.dataset.zone, panels: target.dataset.panels.split(" ") };
      CmrCharts[target.dataset.chart](target, data, options);
    });
  }
});
for (const element of document.querySelectorAll("[data-chart]")) drawWhenShown.observe(element);
