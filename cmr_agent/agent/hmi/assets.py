"""The HMI's static files, and its charts as one script for pages that must stand alone."""

import re
from pathlib import Path

STATIC = Path(__file__).with_name("static")

# In dependency order. They share one scope once joined, so their top-level names must differ.
_CHART_MODULES = ("dom.js", "format.js", "charts/plot.js", "charts/panels.js", "charts/heat.js", "charts/timeline.js")
_MODULE_SYNTAX = re.compile(r"^import [^;]+;\n|^export ", re.MULTILINE)


def chart_assets() -> tuple[str, str]:
    """A script that defines `CmrCharts.timeline` and `CmrCharts.bars`, and its stylesheet."""
    licence = f"/* uPlot\n{_read('vendor/uplot/LICENSE')}*/\n"
    modules = _MODULE_SYNTAX.sub("", _read(*_CHART_MODULES, "charts/bars.js"))
    ours = f'var CmrCharts = (() => {{\n"use strict";\n{modules}\nreturn {{ timeline, bars }};\n}})();\n'
    return licence + _read("vendor/uplot/uPlot.iife.min.js") + ours, _read(
        "vendor/uplot/uPlot.min.css", "css/charts.css"
    )


def _read(*names: str) -> str:
    return "".join((STATIC / name).read_text(encoding="utf-8") + "\n" for name in names)
