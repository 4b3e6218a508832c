"""A service may call one run from several threads. See docs/python.md."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import rhkh_ext

NEWCOMER = [["knows", "a_newcomer", "ada_berg"]]
QUERIES = [["lives_in", "?", "oslo"], ["studied", "a_newcomer", "?", "university_of_oslo"]]
GAPS = [["relation", "person", "city"], ["lives_in", "ada_berg", ""]]

SERVER = """
import io, sys, threading, torch, rhkh_ext
from rhkh_ext.ops.threads import kernel_threads

def answers():
    out = io.StringIO()
    run.predict_many([["lives_in", "?", "oslo"]] * 4000, top=1, out=out, to="csv")
    return out.getvalue(), kernel_threads()

def serve():
    threading.main_thread().join()
    print(answers() == expected)

torch.set_num_threads(2)
run = rhkh_ext.load_run(sys.argv[1])
expected = answers()
threading.Thread(target=serve).start()
"""


def listed(predictions):
    return [(*prediction, prediction.probability) for prediction in predictions]


CALLS = [
    lambda run: listed(run.predict("skilled_in", [None, "piano"])),
    lambda run: listed(run.predict("skilled_in", [None, "piano"], rerank=5)),
    lambda run: listed(run.predict("?", ["ada_berg", "piano"])),
    lambda run: run.predict_many(QUERIES, explain=True).to_pylist(),
    lambda run: run.score([["lives_in", "ada_berg", "oslo"]]).to_pylist(),
    lambda run: run.fill(GAPS).to_pylist(),
    lambda run: run.evaluate(limit=20)["mrr"],
    lambda run: listed(run.add(NEWCOMER).predict("knows", ["a_newcomer", None])),
]


@pytest.fixture
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def test_threads_that_share_a_run_get_the_answers_of_one_thread(demo, frequent_switches):
    expected = [call(demo) for call in CALLS]
    shared = rhkh_ext.load_run(demo.path)  # the threads race to build its caches
    start = threading.Barrier(4)

    def serve(first):
        start.wait()
        order = [*range(first, len(CALLS)), *range(first)]
        answers = {number: CALLS[number](shared) for number in order}
        return [answers[number] for number in sorted(answers)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(serve, [0, 0, 2, 5])) == [expected] * 4


def test_a_run_answers_as_before_while_another_thread_trains_from_it(demo):
    expected, answers = CALLS[0](demo), []
    with ThreadPoolExecutor(1) as pool:

        def ask(done, planned):
            if done % 10 == 1:
                answers.append(pool.submit(CALLS[0], demo).result(timeout=60))

        rhkh_ext.train(NEWCOMER, warm_start=demo, epochs=1, evidence="off", on_step=ask)
    assert answers
    assert answers == [expected] * len(answers)


def test_a_thread_goes_on_answering_after_the_main_thread_has_ended(demo):
    command = [sys.executable, "-c", SERVER, str(demo.path)]
    outcome = subprocess.run(command, capture_output=True, text=True)
    assert outcome.stdout == "True\n", outcome.stderr
