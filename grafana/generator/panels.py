"""The kinds of panel, and the frame that every dashboard shares."""

import json
from typing import Any

from grafana_foundation_sdk.builders import bargauge, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.builders import common as build
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from grafana.generator.promql import AGENT, MODEL, RELEASE, SENDER, SERVICE, series

SOURCE = common.DataSourceRef(type_val="prometheus", uid="${datasource}")
VARIABLES = {SERVICE: "service", SENDER: "sender", AGENT: "agent", MODEL: "model", RELEASE: "release"}  # by label
USD, SHARE, COUNT, SECONDS = "currencyUSD", "percentunit", "short", "s"


def _query(expression: str, legend: str = "__auto", ref: str = "A") -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(SOURCE).expr(expression).legend_format(legend).ref_id(ref)


def _panel(builder: Any, title: str, about: str, unit: str, width: int, height: int) -> Any:
    return builder.title(title).description(about).datasource(SOURCE).unit(unit).span(width).height(height)


def _colour(mode: model.FieldColorModeId) -> dashboard.FieldColor:
    return dashboard.FieldColor().mode(mode)


def _latest() -> build.ReduceDataOptions:
    return build.ReduceDataOptions().calcs(["lastNotNull"])


def tile(title: str, about: str, expression: str, unit: str, *, bad_from: float | None = None, width: int = 4) -> Any:
    steps = [model.Threshold(value=None, color="text")]
    if bad_from is not None:
        steps.append(model.Threshold(value=bad_from, color="orange"))
    return (
        _panel(stat.Panel(), title, about, unit, width, 4)
        .with_target(_query(expression).instant())
        .reduce_options(_latest())
        .graph_mode(common.BigValueGraphMode.NONE)
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
        .no_value("none")
    )


def lines(title: str, about: str, queries: dict[str, str], unit: str) -> Any:
    """`queries` maps a legend to its expression."""
    legend = build.VizLegendOptions().show_legend(True).display_mode(common.LegendDisplayMode.LIST)
    panel = (
        _panel(timeseries.Panel(), title, about, unit, 12, 8)
        .targets([_query(query, name, chr(65 + n)).range() for n, (name, query) in enumerate(queries.items())])
        .interval("5m")  # the SDK exports once a minute, and a step needs several samples
        .color_scheme(_colour(model.FieldColorModeId.PALETTE_CLASSIC_BY_NAME))
        .legend(legend.placement(common.LegendPlacement.BOTTOM))
        .tooltip(build.VizTooltipOptions().mode(common.TooltipDisplayMode.MULTI).sort(common.SortOrder.DESCENDING))
        .min(0)
    )
    return panel.max(1) if unit == SHARE else panel


def columns(title: str, about: str, queries: dict[str, str], unit: str) -> Any:
    stacked = build.StackingConfig().mode(common.StackingMode.NORMAL)
    return lines(title, about, queries, unit).draw_style(common.GraphDrawStyle.BARS).fill_opacity(80).stacking(stacked)


def ranking(title: str, about: str, legend: str, expression: str, unit: str) -> Any:
    return (
        _panel(bargauge.Panel(), title, about, unit, 12, 8)
        .with_target(_query(f"sort_desc(topk(10, {expression}))", legend).instant())
        # Without this, a lone bar has no name.
        .display_name(legend.replace("{{", "${__field.labels.").replace("}}", "}"))
        .reduce_options(_latest())
        .orientation(common.VizOrientation.HORIZONTAL)
        .display_mode(common.BarGaugeDisplayMode.BASIC)
        .color_scheme(_colour(model.FieldColorModeId.FIXED).fixed_color("blue"))
        .min(0)
    )


def rows(title: str, about: str, expression: str, headings: dict[str, str], unit: str) -> Any:
    """`headings` maps labels, and "Value", to the columns in order."""
    layout = {
        "excludeByName": {"Time": True},
        "indexByName": {name: n for n, name in enumerate(headings)},
        "renameByName": headings,
    }
    return (
        _panel(table.Panel(), title, about, unit, 24, 8)
        .with_target(_query(expression).instant().format(PromQueryFormat.TABLE))
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=layout))
        .sort_by([build.TableSortByFieldState().display_name(headings["Value"]).desc(True)])
    )


def _release_marks() -> dashboard.AnnotationQuery:
    """A line on every chart where a release first appears."""
    calls = series("otelctx.calls", f'{SERVICE}=~"$service"', f'{RELEASE}!=""')
    each = f"group by ({SERVICE}, {RELEASE})"
    return (
        dashboard.AnnotationQuery()
        .name("Releases")
        .datasource(SOURCE)
        .enable(True)
        .icon_color("purple")
        .target(_query(f"{each} ({calls}) unless {each} (last_over_time({calls}[1d] offset 5m))").interval("5m"))
    )


def board(name: str, title: str, panels: list[Any]) -> dict[str, Any]:
    others = dashboard.DashboardLink("otelctx").type(model.DashboardLinkType.DASHBOARDS).tags(["otelctx"])
    builder = (
        dashboard.Dashboard(f"otelctx / {title}")
        .uid(f"otelctx-{name}")
        .tags(["otelctx"])
        .time("now-6h", "now")
        .refresh("1m")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.include_vars(True).keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    )
    builder.annotation(_release_marks())
    narrowed: list[str] = []
    for label, variable in VARIABLES.items():
        # A service whose every call was dropped has only the faults counter.
        among = series("otelctx.calls", *narrowed) if narrowed else series("otelctx.faults")
        builder.with_variable(
            dashboard.QueryVariable(variable)
            .label(variable.title())
            .datasource(SOURCE)
            .query(f"label_values({among}, {label})")
            .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
            .sort(model.VariableSort.ALPHABETICAL_ASC)
            .multi(True)
            .include_all(True)
            .all_value(".*")
            .current(model.VariableOption(text="All", value="$__all"))
        )
        narrowed.append(f'{label}=~"${variable}"')
    for number, panel in enumerate(panels, 1):
        builder.with_panel(panel.id(number))
    made: dict[str, Any] = json.loads(JSONEncoder(sort_keys=True).encode(builder.build()))
    [marks] = made["annotations"]["list"]
    marks["titleFormat"] = f"Release {{{{{RELEASE}}}}}"  # an option of the Prometheus data source, which the SDK lacks
    # The SDK writes a few defaults that Grafana's schema no longer has, and one that hides the links in a menu.
    for part in (*made["templating"]["list"], *made["links"], marks, *(panel["options"] for panel in made["panels"])):
        for key in ("auto", "auto_count", "auto_min", "footer", "placement"):
            part.pop(key, None)
    return made
