"""A training loop of your own, on the project's modules and fused ops.

python examples/own_loop.py [DATA] [EPOCHS]
"""

import sys

import torch
from torch import Tensor

import rhkh_ext
from rhkh_ext import Batch, Facts, nn, ops
from rhkh_ext.evaluation import KnownAnswers


class Network(torch.nn.Module):
    def __init__(self, graph: rhkh_ext.Hypergraph, dim: int) -> None:
        super().__init__()
        self.graph = graph
        self.entities = nn.xavier_table(graph.num_entities, dim)
        self.relations = nn.xavier_table(graph.num_relations, dim)
        self.roles = nn.role_table(graph.num_slots, dim)
        self.encoder = nn.RHNNLayer(dim, dropout=0.2)
        self.scorer = nn.NConvE(dim, max(graph.arities), feature_dropout=0.3)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """A query for each position of the batch, and the table that holds its candidates."""
        table = self.encoder(self.entities, self.roles, self.graph)
        queries = self.scorer.queries(
            ops.gather(table, batch.entities),
            ops.gather(self.roles, batch.slots),
            ops.gather(self.relations, batch.relations),
            batch,
        )
        return queries, table


def main(source: str = "demo", epochs: int = 10) -> float:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    data = rhkh_ext.load_dataset(source)
    graph = rhkh_ext.Hypergraph(data.train, data.num_entities, data.arities).to(device)
    network = Network(graph, dim=64).to(device)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
    valid = Batch.of(data.valid, graph)
    exclude = KnownAnswers(Facts.concatenate([data.train, data.valid]), graph).exclude(data.valid)

    for epoch in range(1, epochs + 1):
        network.train()
        for ids in torch.randperm(len(data.train)).split(256):
            batch = Batch.of(data.train[ids.numpy()], graph)
            loss = ops.softmax_loss(*network(batch), batch.answers, label_smoothing=0.1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

        network.eval()
        with torch.no_grad():
            best, worst = ops.rank(*network(valid), valid.answers, exclude=exclude)
        mrr = (2 / (best + worst)).mean().item()
        print(f"epoch {epoch}: filtered valid MRR {mrr:.3f}")
    return mrr


if __name__ == "__main__":
    main(*sys.argv[1:2], *map(int, sys.argv[2:3]))
