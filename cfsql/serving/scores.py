"""A model's score as SQL: the parameters of sql/serving/candidates/scored.sql."""

from dataclasses import dataclass
from functools import cached_property

from cfsql.algorithms.signals import (
    DenseSignal,
    Feature,
    ModelRenderer,
    Score,
    Signal,
    format_doubles,
    format_product,
    render_history,
)
from cfsql.db.connection import Connection
from cfsql.db.templates import Sql, build_union, join_sql

_NULL = Sql("NULL")


@dataclass(frozen=True)
class ScoreQueries:
    con: Connection  # on which the model's tables exist
    sql: ModelRenderer
    score: Score | None  # None for popularity alone
    cold_start: Score | None

    @property
    def is_sparse(self) -> bool:
        """Whether a list needs only the items that are linked to its user, and popular ones."""
        needs_all_items = self.score and (self.score.priors or self.score.is_normalized_per_request)
        return not self._dense_features and not needs_all_items

    @property
    def is_blend(self) -> bool:
        return bool(self.score and self.score.weights)

    def list_term_signals(self) -> list[str | None]:
        """Return the signal of each element of a blend's column `terms`, or None if it has none."""
        if not (self.score and self.is_blend):
            return []
        signals = [name for name, _ in self._render_terms(self.score)]
        return [*signals, "habit"] if self.score.repeats else signals

    def render_parameters(self, recent: Sql | None, *, many_requests: bool) -> dict[str, object]:
        """Return the parameters of sql/serving/candidates/scored.sql.

        `recent` is a query of the requests' recent items, or None. With `many_requests`, a sparse
        score covers only the linked items.
        """
        pairs_path = (
            "serving/scores/linked_pairs.sql"
            if many_requests and self.is_sparse
            else "serving/scores/all_pairs.sql#pairs"
        )
        scores_repeats = self.sql.parameters["scores_repeats"]
        return {
            "history": render_history(self.sql, self._signals, recent),
            "sums": self._render_sums(),
            "pairs": self._pairs_renderer.render(pairs_path),
            **self._render_score_parameters(),
            "cold_start_score": self._render_only_feature(self.cold_start),
            "seen_only_score": (
                _NULL
                if scores_repeats
                else self.sql.render("serving/candidates/scored.sql#seen_only_score")
            ),
        }

    def create_item_rows(self) -> None:
        """Create the model's table `item_rows`."""
        tables = [signal.prior for signal in self._signals if signal.prior]
        for signal in self._dense_signals:
            name = signal.features[0].name
            tables.append(Sql(f"SELECT item_idx, factors AS {name}_factors FROM ({signal.items})"))
        if self.score and self.score.priors:
            tables.append(Sql(f"SELECT item_idx, scores AS priors FROM {self.score.priors}"))
        if self.score and self.score.repeats:
            tables.append(Sql(f"FROM {self.score.repeats.items}"))
        items = self.sql.render("serving/scores/item_rows.sql#base")
        for table in tables:
            items = self.sql.render("serving/scores/item_rows.sql#join", items=items, columns=table)
        rows = self.sql.render("serving/scores/item_rows.sql#sorted", items=items)
        self.con.execute(f"CREATE TABLE {self.sql.get_model_name('item_rows')} AS {rows}")

    @cached_property
    def _signals(self) -> list[Signal]:
        scores = filter(None, (self.score, self.cold_start))
        return [signal for score in scores for signal in score.signals]

    @cached_property
    def _dense_signals(self) -> list[DenseSignal]:
        return [signal for signal in self._signals if isinstance(signal, DenseSignal)]

    @cached_property
    def _dense_features(self) -> dict[str, DenseSignal]:
        return {each.name: signal for signal in self._dense_signals for each in signal.features}

    @cached_property
    def _pairs_renderer(self) -> ModelRenderer:
        has_contexts = self.score and self.score.scales
        columns = [
            f"array_inner_product(vectors.{name}_vector, items.{signal.features[0].name}_factors)"
            f" AS {name}"
            for name, signal in self._dense_features.items()
        ]
        if self.score and self.score.priors:
            columns.append("items.priors[contexts.context] AS prior")
        return self.sql.with_parameters(
            contexts=self.sql.render(
                "algorithms/blend/contexts.sql"
                if has_contexts
                else "serving/scores/all_pairs.sql#no_rows"
            ),
            vectors=self._render_vectors(),
            feature_columns=join_sql(columns),
        )

    def _render_vectors(self) -> Sql:
        if not self._dense_signals:
            return self.sql.render("serving/scores/all_pairs.sql#no_rows")
        sums, columns = [], []
        for signal in self._dense_signals:
            names = [feature.name for feature in signal.features]
            sql = self.sql.with_parameters(
                users=signal.users,
                weights=join_sql(f"users.{feature.user_column}" for feature in signal.features),
                features=names,
                first_feature=names[0],
                stored=signal.user_vectors,
                fold_in=signal.fold_in,
            )
            terms = [sql.render("serving/scores/vectors.sql#fold_in_terms")]
            if signal.user_vectors:
                terms.insert(0, sql.render("serving/scores/vectors.sql#stored_terms"))
            vectors = sql.render("serving/scores/vectors.sql#sums", terms=build_union(*terms))
            if signal.is_quantized:
                vectors = self.sql.render("serving/scores/vectors.sql#quantized", sums=vectors)
            sums.append(vectors)
            vector_type = Sql(str(self.con.sql(signal.items).types[1]))
            columns += [
                {"feature": name, "column": Sql(f"{name}_vector"), "vector_type": vector_type}
                for name in names
            ]
        sql = self.sql.with_parameters(sums=build_union(*sums))
        if len(columns) == 1:
            return sql.render("serving/scores/vectors.sql#one_vector", **columns[0])
        vector_columns = (
            sql.render("serving/scores/vectors.sql#column", **each) for each in columns
        )
        return sql.render(
            "serving/scores/vectors.sql#vectors", vector_columns=join_sql(vector_columns)
        )

    def _render_sums(self) -> Sql:
        products = [
            self.sql.render(
                "serving/scores/sparse.sql#products",
                users=signal.users,
                items=signal.items,
                products=join_sql(f"{format_product(f)} AS {f.name}" for f in signal.features),
            )
            for signal in self._signals
            if not isinstance(signal, DenseSignal)
        ]
        path = (
            "serving/scores/sparse.sql#sums" if products else "serving/scores/all_pairs.sql#no_rows"
        )
        return self.sql.render(path, products=build_union(*products))

    def _render_score_parameters(self) -> dict[str, Sql]:
        """Return a column for each term of the score, and the score and a list of those columns."""
        score = self.score
        if not (score and self.is_blend):
            column = Sql(f"{self._render_only_feature(score)} AS term")
            return {"term_columns": column, "score": Sql("parts.term"), "terms": Sql("[0]")}
        terms = [term for _, term in self._render_terms(score)]
        columns = [f"{term} AS term_{index}" for index, term in enumerate(terms)]
        names = [f"parts.term_{index}" for index in range(len(terms))]
        total = join_sql(names, " + ")
        if score.repeats:
            sql = self.sql.with_parameters(score=total, **score.repeats.parameters)
            columns.append(sql.render("serving/scores/terms.sql#repeat_columns"))
            names.append("parts.habit")
            total = sql.render("serving/scores/terms.sql#repeated")
        return {
            "term_columns": join_sql(columns, ",\n"),
            "score": Sql(f"CAST({total} AS FLOAT)"),  # since threads add in any order
            "terms": Sql(f"[{join_sql(names)}]"),
        }

    def _render_only_feature(self, score: Score | None) -> Sql:
        if not score:
            return _NULL
        return self._render_value(score, score.signals[0], score.signals[0].features[0])

    def _render_terms(self, score: Score) -> list[tuple[str | None, Sql]]:
        """Return the terms of a blend, each with its signal's name or None if it is always 0."""
        features = [(signal, feature) for signal in score.signals for feature in signal.features]
        values = [self._render_value(score, *each) for each in features]
        no_prior = self.sql.render("serving/scores/terms.sql#no_prior", values=join_sql(values))
        terms: list[tuple[str | None, Sql]] = [
            ("trend", Sql("pairs.prior")) if score.priors else (None, no_prior)
        ]
        path = (
            "serving/scores/terms.sql#weighted"
            if score.scales
            else "serving/format_1/hybrid.sql#term"
        )
        for index, (_, feature) in enumerate(features):
            weights = [row[index] for row in score.weights or ()]
            scales = format_doubles([row[index] for row in score.scales or ()])
            term = self.sql.render(
                path,
                value=values[index],
                weights=format_doubles(weights),
                scales=scales,
                weight=weights[0],
            )
            terms.append((feature.group or feature.name.replace("_", "-"), term))
        return terms

    def _render_value(self, score: Score, signal: Signal, feature: Feature) -> Sql:
        """Return a feature's value, which is NULL for an item that it does not score."""
        if isinstance(signal, DenseSignal):
            return Sql(f"pairs.{feature.name}")
        value = Sql(f"sums.{feature.name}")
        if score.priors:  # which score every item
            return value
        prior = Sql(f"pairs.{feature.name}_prior") if signal.prior else 0
        return self.sql.render("serving/scores/terms.sql#positive", value=value, prior=prior)
