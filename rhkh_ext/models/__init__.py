"""The models, one to a file, and the interface that a new one implements."""

from rhkh_ext.errors import UserError
from rhkh_ext.graph.hypergraph import Hypergraph
from rhkh_ext.models.ablations import ABLATIONS
from rhkh_ext.models.base import Model
from rhkh_ext.models.hsimple import HSimplE
from rhkh_ext.models.hype import HypE
from rhkh_ext.models.m_cp import MCP
from rhkh_ext.models.m_distmult import MDistMult
from rhkh_ext.models.m_transh import MTransH
from rhkh_ext.models.r_simple import RSimplE
from rhkh_ext.models.rhkh import RHKH
from rhkh_ext.models.shift1left import Shift1Left
from rhkh_ext.settings import Settings

MODELS: dict[str, type[Model]] = {
    "rhkh": RHKH,
    "hype": HypE,
    "hsimple": HSimplE,
    "shift1left": Shift1Left,
    "m-distmult": MDistMult,
    "m-cp": MCP,
    "m-transh": MTransH,
    "r-simple": RSimplE,
}


def model_named(name: str) -> type[Model]:
    if name not in MODELS:
        raise UserError(f"unknown model {name!r}: choose from {', '.join(MODELS)}")
    return MODELS[name]


def build_model(model: type[Model], graph: Hypergraph, settings: Settings) -> Model:
    """Builds `model`, or the ablation of it that the settings name, in float32."""
    if model is RHKH:
        model = ABLATIONS.get(settings.ablation, RHKH)
    return model(graph, settings).float()


__all__ = ["MODELS", "RHKH", "Model", "build_model", "model_named"]
