"""A model of your own, which gets the fused loss, ranking, checkpoints and prediction.

python examples/own_model.py [DATA] [EPOCHS]
"""

import sys

from torch import Tensor
from torch.nn import functional

import rhkh_ext
from rhkh_ext import Batch, Hypergraph, Settings, nn, ops


class Pairs(rhkh_ext.Model):
    """A fact's score is the sum, over its pairs of positions, of `(e_p ∘ r_p) · (e_q ∘ r_q)`."""

    presets = {"default": {"layers": 0, "hidden_dropout": 0.2, "learning_rate": 0.03}}

    def __init__(self, graph: Hypergraph, settings: Settings) -> None:
        super().__init__(graph, settings)  # makes the entity table and any RHNN layers
        self.roles = nn.role_table(graph.num_slots, settings.dim)

    def queries(self, table: Tensor, batch: Batch) -> Tensor:
        """For each query, the vector whose product with a candidate is its score."""
        roles = ops.gather(self.roles, batch.slots)
        others = ops.leave_one_out(ops.gather(table, batch.entities) * roles, batch.offsets)
        queries = batch.pick(others * roles)
        return functional.dropout(queries, self.settings.hidden_dropout, self.training)


def main(source: str = "demo", epochs: int = 20) -> float:
    run = rhkh_ext.train(source, model=Pairs, epochs=epochs, evidence="auto")
    mrr = run.evaluate(evidence=False)["mrr"]
    print(f"test MRR {mrr:.3f} for the model alone, {run.evaluate()['mrr']:.3f} with evidence")
    return mrr


if __name__ == "__main__":
    main(*sys.argv[1:2], *map(int, sys.argv[2:3]))
