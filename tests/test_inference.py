import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.processes import python
from urbanshift_jax import TrainingError, inference


def scaled(power, factor, batch):
    return {"value": factor * batch["x"] ** power, "id": batch["id"]}


def logarithm(_, __, values):
    return jnp.log(values)


@pytest.mark.parametrize("fitting", [1, 4, 1000])
def test_any_batch_size_gives_every_example_once_and_in_order(fitting):
    examples = {"x": np.arange(11, dtype=np.float32), "id": np.arange(11)}
    batches = list(inference.each_batch(scaled, 2, 3.0, examples, cost=inference.CPU_VALUES // fitting))
    assert max(len(batch["id"]) for batch in batches) == min(fitting, 11)
    assert np.concatenate([batch["value"] for batch in batches]).tolist() == [3.0 * n**2 for n in range(11)]


def test_a_batch_is_bounded_by_the_examples_and_by_the_device():
    assert inference.batch_size(20, cost=1) == 32
    assert inference.batch_size(10**9, cost=inference.CPU_VALUES // 20) == 16
    assert inference.batch_size(10**9, cost=10 * inference.CPU_VALUES) == 1


@pytest.mark.parametrize("value", [-1.0, np.inf])
def test_an_output_that_is_no_number_is_an_error_but_an_impossible_logit_is_not(value):
    assert inference.all_batches(logarithm, None, None, np.float32([1, 0]), cost=1).tolist() == [0, -np.inf]
    with pytest.raises(TrainingError, match="not a finite number"):
        inference.all_batches(logarithm, None, None, np.float32([1, value]), cost=1)


def test_products_ask_for_true_float32():
    precisions = []

    def product(_, weights, batch):
        precisions.append(str(jax.make_jaxpr(jnp.matmul)(batch, weights)))
        return batch @ weights

    inference.all_batches(product, None, np.eye(2), np.ones((3, 2)), cost=1)
    assert "HIGHEST" in precisions[0]


SHARED = """
import json, jax, numpy as np
from urbanshift_jax import inference
def where(_, offset, x):
    return x + offset, 0 * x + jax.lax.axis_index("examples")
print(json.dumps([part.tolist() for part in inference.all_batches(where, None, 10, np.arange(7), cost=1)]))
"""


@pytest.mark.slow
def test_every_device_takes_a_share():
    assert json.loads(python("-c", SHARED, devices=4)[0]) == [list(range(10, 17)), [0, 0, 1, 1, 2, 2, 3]]
