"""Creates a model's SQL interface, its macros and views, over its tables."""

from cfsql.db.connection import Connection
from cfsql.db.templates import format_literal
from cfsql.manifest import Manifest
from cfsql.serving.macros import render_id_macros, render_rating_macros
from cfsql.serving.migration import migrate_tables, render_events
from cfsql.serving.queries import ServingQueries
from cfsql.serving.signatures import CALLS, SHARED_VIEWS, VIEW_COMMENTS

_ARGUMENT_MACROS = ("checked_list", "list_size", "must_be_seen", "has_reranking", "quota")


def list_public_objects(manifest: Manifest) -> set[tuple[str, str]]:
    """Return the type and the name of each call and view of a model."""
    algorithm, version = manifest.restore_algorithm(), manifest.format_version
    views = [
        *SHARED_VIEWS,
        *algorithm.build_views(
            algorithm.create_renderer(manifest.object_names, manifest.statistics)
        ),
    ]
    calls = {
        (call.object_type, name) for name, call in CALLS.items() if call.since_format <= version
    }
    return calls | {("VIEW", view) for view in views}


def install_interface(con: Connection, manifest: Manifest) -> Manifest:
    """Create the macros and views. Return the manifest as written, in the current format."""
    manifest = migrate_tables(con, manifest)
    manifest.write(con)
    queries, names = ServingQueries(con, manifest), manifest.object_names
    statements = render_id_macros(names, manifest.id_types) + render_rating_macros(
        names, manifest.statistics
    )
    statements += [
        queries.sql.render(f"serving/macros/arguments.sql#{name}") for name in _ARGUMENT_MACROS
    ]
    statements.append(queries.sql.render("serving/macros/quantize.sql"))
    statements += queries.algorithm.build_macros(queries.sql)
    internal_macros = queries.render_internal_macros()
    statements += [
        f"CREATE MACRO {signature} AS TABLE\n{body}" for signature, body in internal_macros.items()
    ]
    for name, query in queries.render_calls(render_events(manifest, names)).items():
        call, public_name = CALLS[name], names.get_public_name(name)
        body = f"(\n{query}\n)" if call.object_type == "MACRO" else f"TABLE\n{query}"
        statements.append(f"CREATE MACRO {public_name}({call.parameters}) AS {body}")
        statements.append(
            f"COMMENT ON {call.object_type} {public_name} IS {format_literal(call.comment)}"
        )
    for name, query in queries.render_views().items():
        public_name = names.get_public_name(name)
        statements.append(f"CREATE VIEW {public_name} AS\n{query}")
        statements.append(f"COMMENT ON VIEW {public_name} IS {format_literal(VIEW_COMMENTS[name])}")
    for statement in statements:
        con.execute(statement)
    return manifest
