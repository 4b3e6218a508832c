import pytest

import rhkh_ext
from rhkh_ext.models import RHKH
from rhkh_ext.presets import choose_settings

# Every statement has the same two values of one qualifier, so those two have the same neighbours.
QUALIFIERS = ["P7", "A", "P7", "B"], ["P7", "B", "P7", "A"]
STATEMENTS = [[f"Q{i}", "P1", f"Q{i * 7 % 40}", *QUALIFIERS[i % 2]] for i in range(200)]
SMALL = {"dim": 32, "epochs": 15, "evidence": "off"}


def statements():
    return rhkh_ext.load_dataset(STATEMENTS, format="qualifiers")


def test_the_papers_preset_and_its_ablations_go_without_it():
    assert choose_settings(RHKH, statements()).bilinear
    assert not choose_settings(RHKH, statements(), "paper").bilinear
    assert not choose_settings(RHKH, statements(), changes={"ablation": "multi"}).bilinear


def test_a_repeated_qualifier_is_not_answered_with_the_value_that_it_has():
    run = rhkh_ext.train(statements(), **SMALL)
    for given, wanted in "AB", "BA":
        (best,) = run.predict("P1", ["Q3", "Q5", f"P7={given}", "P7=?"], top=1)
        assert best.entity == wanted
        assert best.probability > 0.7


@pytest.mark.parametrize("ablation", ["multi", "shift", "r", "n-transe", "n-distmult"])
def test_the_ablations_train_on_qualifiers(ablation):
    run = rhkh_ext.train(statements(), ablation=ablation, bilinear=True, **SMALL | {"epochs": 3})
    assert run.history[-1]["loss"] < run.history[0]["loss"]
