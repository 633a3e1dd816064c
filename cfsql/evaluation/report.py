"""Writes an evaluation as one self-contained HTML page, with SVG plots and example users."""

import base64
import io
from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

lazy import jinja2
lazy import matplotlib
lazy from matplotlib.figure import Figure
lazy from matplotlib.ticker import PercentFormatter

from cfsql.db.connection import Relation
from cfsql.db.files import write_atomically
from cfsql.errors import CfsqlError, format_option, import_extra
from cfsql.evaluation.evaluator import BASELINES, GLOBAL_MEAN, Evaluator
from cfsql.evaluation.results import Evaluation, Row, find_best_row

# The boundaries between the bands, as fractions of the catalog from the most popular item down.
_POPULARITY_EDGES = [0.01, 0.05, 0.2]
_POPULARITY_BAND_COLORS = {
    "top 1% of items": "#16325c",
    "next 4%": "#3b6fb6",
    "next 15%": "#9dbde6",
    "other 80%": "#e9a23b",
}
_MODEL_COLORS = ("#2463b4", "#d9730d", "#1b8a6b", "#b0479b", "#c23b3b", "#7a5cc7", "#8a6d1b")
_BASELINE_COLORS = dict(zip(BASELINES, ("#9aa1ab", "#555c66", "#1f242b", "#c3c8cf"), strict=True))
_FIGURE_WIDTH, _BAR_HEIGHT = 9, 0.33  # inches
_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "svg.hashsalt": "cfsql",
    "text.parse_math": False,
}


def validate_report_path(path: str | Path | None) -> None:
    """Raise if a report could not be written to `path`. Call it before the evaluation starts."""
    if path is None:
        return
    if Path(path).suffix.lower() not in (".html", ".htm") or not Path(path).parent.is_dir():
        raise CfsqlError(
            f"{format_option('report', path)} must end in .html, and be in an existing directory."
        )
    for module in ("jinja2", "matplotlib"):
        import_extra(module, "report")


def write_report(
    path: Path, evaluator: Evaluator, evaluation: Evaluation, catalog: Relation | None
) -> None:
    """Write the page. `catalog` has a row for each item, and may have the column `title`."""
    rows = evaluation.summary.to_dicts()
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = environment.get_template("report.html").render(
        evaluation=evaluation,
        k=evaluator.scoring.k,
        rows=rows,
        baselines=BASELINES,
        plots=_render_plots(evaluator, rows, evaluation.lifts.to_dicts()),
        examples=_fetch_example_users(evaluator, rows, catalog),
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")


def _fetch_example_users(
    evaluator: Evaluator, rows: list[Row], catalog: Relation | None
) -> list[Row]:
    """Return a few users, with their history and the lists of the best model and baseline."""
    best_rows = (find_best_row(rows, "ndcg", baseline=baseline) for baseline in (False, True))
    labels = [row["algorithm"] for row in best_rows if row]
    if not labels:
        return []
    workspace, tables = evaluator.workspace, evaluator.ground_truth | evaluator.results
    if catalog is None or "title" not in catalog.columns:
        catalog = workspace.con.table(tables["trained_items"]).select("item_id, NULL AS title")
    catalog.create_view("cfsql_titles")
    examples = workspace.fetch_rows(
        "evaluation/report/examples.sql", tables=tables, fold=evaluator.fold
    )
    users = []
    for _, group in groupby(examples, key=lambda row: row["user_id"]):
        items = list(group)
        lists = {label: [row for row in items if row["algorithm"] == label] for label in labels}
        history = [row for row in items if row["algorithm"] is None]
        users.append(items[0] | {"history": history, "lists": lists})
    return users


def _render_plots(evaluator: Evaluator, rows: list[Row], lifts: list[Row]) -> dict[str, str]:
    """Return the data URL of each plot that has data, by name."""
    k, tables = evaluator.scoring.k, evaluator.ground_truth | evaluator.results

    def fetch_rows(path: str, **parameters: Any) -> list[Row]:
        return evaluator.workspace.fetch_rows(path, tables=tables, **parameters)

    labels, metric = [row["algorithm"] for row in rows], "ndcg" if k else "rmse"
    colors = {
        label: _BASELINE_COLORS.get(label, _MODEL_COLORS[index % len(_MODEL_COLORS)])
        for index, label in enumerate(labels)
    }
    lifts = [
        lift
        for lift in lifts
        if lift["algorithm"] not in BASELINES
        and lift["lift"] is not None
        and (lift["metric"] == metric or lift["baseline"] == GLOBAL_MEAN)
    ]
    plots = {}
    if lifts:
        plots["lifts"] = _render_data_url(_draw_lifts, lifts, colors)
    if margins := fetch_rows("evaluation/report/margins.sql"):
        plots["metrics"] = _render_data_url(_draw_metrics, rows, margins, colors)
    if evaluator.manifest and rows[0][metric] is not None:
        bands = fetch_rows("evaluation/report/activity.sql", k=k)
        plots["activity"] = _render_data_url(_draw_activity, bands, metric, colors)
    if evaluator.manifest and margins:
        path = "evaluation/report/long_tail.sql"
        if bands := fetch_rows(path, fold=evaluator.fold, edges=_POPULARITY_EDGES):
            plots["long_tail"] = _render_data_url(_draw_long_tail, bands, labels)
    return plots


def _render_data_url(draw: Callable[..., None], *arguments: Any) -> str:
    """Return a plot as SVG for an <img>, in which it can run no script and load nothing."""
    with matplotlib.rc_context(_STYLE):
        figure, svg = Figure(layout="constrained"), io.BytesIO()  # pyplot has global state
        draw(figure, *arguments)
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def _draw_lifts(figure: Figure, rows: list[Row], colors: dict[str, str]) -> None:
    """Draw the lifts with their intervals, in one panel for each baseline."""
    baselines = [name for name in BASELINES if any(row["baseline"] == name for row in rows)]
    labels = list(dict.fromkeys(row["algorithm"] for row in rows))
    figure.set_size_inches(_FIGURE_WIDTH, 1 + _BAR_HEIGHT * len(labels))
    panels = figure.subplots(1, len(baselines), sharey=True, squeeze=False)[0]
    for axes, baseline in zip(panels, baselines, strict=True):
        for row in (row for row in rows if row["baseline"] == baseline):
            y, color = labels.index(row["algorithm"]), colors[row["algorithm"]]
            if row["low"] is not None:
                axes.hlines(y, row["low"], row["high"], color=color, linewidth=2)
            axes.plot(row["lift"], y, "o", color=color)
            measure = "Less RMSE" if row["metric"] == "rmse" else "More nDCG"
            axes.set_title(f"{measure} than {baseline}")
        axes.axvline(0, color="black", linewidth=0.8)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.locator_params(axis="x", nbins=5)
        axes.set_yticks(range(len(labels)), labels)
        axes.set_ylim(len(labels) - 0.5, -0.5)


def _draw_metrics(
    figure: Figure, rows: list[Row], margins: list[Row], colors: dict[str, str]
) -> None:
    margins_by_label = {row["algorithm"]: row for row in margins}
    rows = [row for row in rows if row["algorithm"] in margins_by_label]
    labels = [row["algorithm"] for row in rows]
    titles = {"ndcg": "nDCG", "recall": "Recall", "hit_rate": "Hit rate"}
    figure.set_size_inches(_FIGURE_WIDTH, 0.9 + _BAR_HEIGHT * len(rows))
    for axes, metric in zip(figure.subplots(1, 3, sharey=True), titles, strict=True):
        axes.barh(
            labels,
            [row[metric] for row in rows],
            xerr=[margins_by_label[label][metric] for label in labels],
            color=[colors[label] for label in labels],
            error_kw={"elinewidth": 1, "capsize": 3},
        )
        axes.set(title=titles[metric], xlim=(0, None), ylim=(len(rows) - 0.5, -0.5))


def _draw_activity(figure: Figure, rows: list[Row], metric: str, colors: dict[str, str]) -> None:
    figure.set_size_inches(_FIGURE_WIDTH, 3)
    axes = figure.subplots()
    for label, color in colors.items():
        if series := [row for row in rows if row["algorithm"] == label and row[metric] is not None]:
            points = [row["band"] for row in series], [row[metric] for row in series]
            axes.plot(*points, "o--" if label in BASELINES else "o-", color=color, label=label)
    ticks = {}
    for row in rows:
        sizes = f"{row['min_size']:,} to {row['max_size']:,}" if row["band"] else "none (new)"
        ticks[row["band"]] = f"{sizes}\n{row['user_count']:,} users"
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set(xlabel="Items in the user's history", ylabel="nDCG" if metric == "ndcg" else "RMSE")
    axes.set_ylim(bottom=0 if metric == "ndcg" else None)
    figure.legend(loc="outside right upper")


def _draw_long_tail(figure: Figure, rows: list[Row], labels: Sequence[str]) -> None:
    """Draw a stacked bar for each label, and one for the relevant items, whose label is None."""
    fractions = {(row["algorithm"], row["band"]): row["fraction"] for row in rows}
    bars = [label for label in (*labels, None) if any(row["algorithm"] == label for row in rows)]
    names = [label or "what people chose" for label in bars]
    figure.set_size_inches(_FIGURE_WIDTH, 1 + _BAR_HEIGHT * len(bars))
    axes, offsets = figure.subplots(), [0.0] * len(bars)
    for band, (band_name, color) in enumerate(_POPULARITY_BAND_COLORS.items()):
        widths = [fractions.get((label, band), 0) for label in bars]
        axes.barh(names, widths, left=offsets, color=color, label=band_name)
        offsets = [offset + width for offset, width in zip(offsets, widths, strict=True)]
    axes.set(xlim=(0, 1), ylim=(len(bars) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside right upper")
