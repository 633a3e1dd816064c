"""The models of a nightly split: each is trained on the first night, and updated on later ones.

As in production, a model is a file, and each night's run has a new workspace. That workspace
receives only the events that the model may learn, so the scored day cannot leak into it.
"""

from dataclasses import replace

from cfsql.algorithms.base import Algorithm
from cfsql.client.model import Model
from cfsql.db.templates import ObjectNames, TableName, format_literal
from cfsql.db.workspace import Workspace, open_workspace
from cfsql.evaluation.transfer import export_tables, import_tables, list_attribute_tables
from cfsql.models import claim_location
from cfsql.sources.item_times import ItemTimes
from cfsql.sources.table import define_view
from cfsql.training.dataset import build_dataset
from cfsql.training.fitting import FitResult, finalize_model, fit_algorithm
from cfsql.training.interactions import Attributes, InteractionMetadata, create_interactions_view
from cfsql.training.revision import Revision, open_revision
from cfsql.training.update import fold_in_events

_MODEL_NAME = "cfsql_nightly"


def replay_night(
    workspace: Workspace,
    algorithm: Algorithm,
    events: TableName,
    metadata: InteractionMetadata,
    *,
    is_first: bool,
) -> Model:
    """Train `algorithm` on `events` if `is_first`, or else update its model with them.

    `metadata` has all the attributes that are known on this night. The model is attached to
    `workspace` until the next call.
    """
    workspace.con.execute(f"DETACH DATABASE IF EXISTS {_MODEL_NAME}")
    model_path = workspace.directory / f"nightly-{algorithm.name}.duckdb"
    location, options = claim_location(None, _MODEL_NAME, model_path), workspace.runtime_options
    tables = [events, *list_attribute_tables(metadata)]
    input_path = export_tables(workspace, tables, workspace.directory / "night.duckdb")
    if is_first:
        with open_workspace(options) as night_workspace, location.stage_model(night_workspace):
            import_tables(night_workspace, tables, input_path)
            result = _fit_first_model(night_workspace, algorithm, events, metadata)
            location.publish(night_workspace, finalize_model(result, shortlist_option=0))
    else:
        with open_revision(location, vars(options)) as revision:
            import_tables(revision.workspace, tables, input_path)
            result = _fit_next_model(revision, events, metadata)
            location.publish(revision.workspace, finalize_model(result, shortlist_option=0))
    workspace.con.execute(f"ATTACH {format_literal(model_path)} AS {_MODEL_NAME} (READ_ONLY)")
    return Model(workspace.con, _MODEL_NAME)


def weight_events(
    workspace: Workspace, name: str, events: TableName, metadata: InteractionMetadata
) -> TableName:
    """Create the view `name` of `events` as interactions, with the event types of `metadata`.

    The interactions of the whole log would not do: in those, a later removal has undone its event.
    """
    options, explicit = metadata.event_options, metadata.feedback == "explicit"
    view, _ = create_interactions_view(
        workspace, name, events, options, metadata.event_types, explicit=explicit
    )
    return view


def _fit_first_model(
    workspace: Workspace, algorithm: Algorithm, events: TableName, metadata: InteractionMetadata
) -> FitResult:
    table = weight_events(workspace, "interactions", events, metadata)
    interactions = replace(metadata, table=table, events=events)
    names = ObjectNames(_MODEL_NAME)
    context, _ = build_dataset(workspace, names, interactions, algorithm.half_life)
    return fit_algorithm(context, interactions, algorithm)


def _fit_next_model(
    revision: Revision, events: TableName, metadata: InteractionMetadata
) -> FitResult:
    existing_events = define_view(revision.workspace, revision.select_events(), "existing_events")
    item_times = ItemTimes(metadata.item_time_column, metadata.item_times)
    attributes = Attributes(metadata.attribute_tables, {}, item_times)
    return fold_in_events(revision, existing_events, events, metadata.id_types, attributes)
