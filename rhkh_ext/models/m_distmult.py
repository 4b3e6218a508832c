"""m-DistMult: `⟨r, e_0, e_1, ...⟩`."""

from rhkh_ext.models.product import ProductModel
from rhkh_ext.models.recipes import DEFAULT, PAPER


class MDistMult(ProductModel):
    """The plain product, which cannot tell a fact from one with its entities reordered."""

    presets = {"default": DEFAULT, "paper": PAPER | {"learning_rate": 0.02}}
