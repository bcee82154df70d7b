"""The page of a report: one HTML file that needs no network and runs no script."""

from collections import ChainMap
from collections.abc import Sequence
from functools import cache
from math import isfinite, nan
from typing import Any

from jinja2 import Environment, StrictUndefined, Template

from tgl_flower.experiment.report.chart import Chart, size
from tgl_flower.experiment.report.groups import Group, differences_of, shown, warnings_of
from tgl_flower.experiment.report.runs import SPREAD, Run
from tgl_flower.experiment.report.svg import drawing, swatch

PAGE = "report.html"

# It is kept here because a Flower app's bundle takes no HTML file.
_TEMPLATE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{{ title }}</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: #fff; max-width: 1400px;
  margin: auto; padding: 1em 1.5em; overflow-wrap: anywhere }
h1 { font-size: 1.5em } h2 { font-size: 1.1em; margin: 0 0 .3em }
.warning { border-left: 4px solid #d55e00; background: #fdf1e7; padding: .5em .8em }
.table { overflow-x: auto; margin: 1em 0 }
table { border-collapse: collapse }
th, td { padding: .25em .7em; border-bottom: 1px solid #ddd; text-align: right; white-space: nowrap;
  vertical-align: top }
.text { text-align: left; white-space: pre-wrap; min-width: 14em }
main { display: grid; gap: 2em; margin: 2em 0;
  grid-template-columns: repeat(auto-fill, minmax(min(540px, 100%), 1fr)) }
figure { margin: 0 } figure > svg { width: 100% } text { font-size: 12px; fill: #222 }
ul { display: flex; flex-wrap: wrap; gap: .1em 1.2em; padding: 0; margin: .4em 0; font-size: .85em }
li { display: flex; gap: .4em; align-items: center } li svg { flex: none }
figcaption { font-size: .85em; color: #555 } summary { cursor: pointer; font-weight: 600 }
</style>
{% macro table(rows, words) %}
<div class="table"><table>
{% for row in rows %}
{% if loop.first %}<tr>{% for name in row %}<th{% if name in words %} class="text"{% endif %}>
{{- name }}</th>{% endfor %}</tr>{% endif %}
<tr>{% for name, cell in row.items() %}<td{% if name in words %} class="text"{% endif %}>
{{- cell }}</td>{% endfor %}</tr>
{% endfor %}
</table></div>
{% endmacro %}
<h1>{{ title }}</h1>
{% for warning in warnings %}<p class="warning">{{ warning }}</p>{% endfor %}
{{ table(results, ["Runs"]) }}
{% if errors %}{{ table(errors, ["Run", "Error"]) }}{% endif %}
<main>
{% for chart in charts %}
<figure id="{{ chart.name }}">
<h2>{{ chart.title }}</h2>
{{ drawing(chart) }}
<ul>{% for label, style in chart.legend %}<li>{{ swatch(style) }}{{ label }}</li>{% endfor %}</ul>
<figcaption>{{ chart.caption }}
{% for kind in files %} <a href="{{ chart.name }}.{{ kind }}">{{ kind | upper }}</a>{% endfor %}
</figcaption>
</figure>
{% endfor %}
</main>
{% if runs | length > 1 %}
<details><summary>Each run, and the settings that vary</summary>
{{ table(runs, ["Run", "Status", "Series"]) }}</details>
{% endif %}
<details><summary>Settings{% if runs | length > 1 %} that do not vary{% endif %}</summary>
{{ table(settings, ["Setting", "Value"]) }}</details>
</html>
"""


def page_of(groups: Sequence[Group], charts: Sequence[Chart], files: Sequence[str] = ()) -> bytes:
    """The page. Each chart links to its `files`, which are endings such as `png`."""
    runs = [(run, group) for group in groups for run in group.runs]
    first, every = runs[0][0], [run.settings for run, _ in runs]
    # A report gets passed on, and its folders' full paths are no part of the experiment.
    varied = [key for key in differences_of(every) if key != "out"]
    page = _template().render(
        title=first.name if len(runs) == 1 else f"{len(runs):,} runs",
        warnings=warnings_of(groups),
        results=[_result(group) for group in groups],
        errors=[{"Run": run.name, "Error": run.error} for run, _ in runs if run.error],
        charts=charts,
        files=files,
        runs=[
            {"Run": run.name, "Status": run.state, "Series": group.label}
            | {key: shown(run.settings.get(key, "")) for key in varied}
            for run, group in runs
        ],
        settings=[
            {"Setting": key, "Value": shown(value)}
            for key, value in ChainMap(*every).items()
            if key not in ("out", *varied)
        ],
    )
    return page.encode()


def row_of(run: Run, group: Group) -> dict[str, Any]:
    """A run's line in `runs.csv`, with its latest scores."""
    rounds, scores = run.rounds, run.scores
    latest = {"scored_in_round": scores["round"][-1:]}
    latest |= {name: scores[name][-1:] for name in (*SPREAD, "mean_model")}
    return {
        "run": run.name,
        "series": group.label,
        "seed": run.settings.get("seed"),
        "status": run.status,
        "rounds": run.num_rounds,
        "seconds": float(rounds["seconds"].sum()),
        "edges": float(rounds["edges"].mean()) if run.num_rounds else nan,
        "bytes_sent": float(rounds["bytes_sent"].max(initial=0)),
        "measure": run.measure,
        **{name: float(values[0]) if len(values) else nan for name, values in latest.items()},
    }


def _result(group: Group) -> dict[str, str]:
    run, rows = group.runs[0], [row_of(run, group) for run in group.runs]
    final = group.final if run.status == "finished" else {}

    def score(name: str) -> str:
        value = final.get(name, nan)
        return "" if not isfinite(value) else f"{value:{'.4g' if run.measure == 'rmse' else '.1%'}}"

    def mean(name: str) -> float:
        return float(sum(row[name] for row in rows) / len(rows))

    worst, best = ("max", "min") if run.measure == "rmse" else ("min", "max")
    spread = f" ± {score('seeds_sd')}" if score("seeds_sd") else ""
    return {
        "Runs": group.label,
        "Status": run.status,
        "Seeds": str(len(rows)),
        "Rounds": f"{mean('rounds'):,.0f}",
        "Measure": run.measure if final else "",
        "Mean leaf": score("mean") + spread,
        "Worst leaf": score(worst),
        "Best leaf": score(best),
        "Mean model": score("mean_model"),
        "Edges a round": f"{mean('edges'):,.0f}" if run.num_rounds else "",
        "Sent": size(mean("bytes_sent")),
        "Time": f"{mean('seconds'):,.1f} s",
    }


@cache
def _template() -> Template:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return environment.from_string(_TEMPLATE, {"drawing": drawing, "swatch": swatch})
