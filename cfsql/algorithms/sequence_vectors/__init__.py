"""Item vectors that are trained to predict each user's next item. They are a signal of auto."""

from cfsql.algorithms.signals import DenseSignal, Feature, ModelRenderer
from cfsql.db.templates import Sql


def build_vector_signal(renderer: ModelRenderer) -> DenseSignal:
    return DenseSignal(
        features=[Feature("sequence_vectors", group="sequence_vectors")],
        users=renderer.render("algorithms/sequence_vectors/signal.sql#latest_items"),
        items=Sql(f"FROM {renderer.get_algorithm_name('sequence_outputs')}"),
        user_vectors=None,
        fold_in=renderer.get_algorithm_name("sequence_inputs"),
        is_quantized=True,
    )
