"""Update, step and epoch counters saturate instead of overflowing."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxnn
from jaxnn import Data, Network, State, Status
from jaxnn.rules.base import MAX_UPDATES, is_state

LINEAR = Network((1, 1))
DATA = Data(np.array([[1.0], [-1.0]]), np.array([1.0, -1.0]))
FLIPPED = DATA._replace(y=-DATA.y)


def set_updates(tree, count):
    def replace_count(node):
        if not is_state(node):
            return node
        return State(node.params, np.int32(count), set_updates(node.memory, count))

    return jax.tree.map(replace_count, tree, is_leaf=is_state)


@pytest.mark.parametrize("count", [MAX_UPDATES - 1, MAX_UPDATES, -5])
def test_updates_saturate_and_convergence_is_still_detected(key, count):
    task = key, LINEAR, jaxnn.pocket(jaxnn.perceptron(rate=0.25))
    checkpoint = jaxnn.fit(*task, DATA, epochs=9, params=(np.array([[2.0, 0.0]]),))
    options = {"epochs": 9, "record": "updates", "every": "step"}
    expected = jaxnn.fit(*task, FLIPPED, resume=checkpoint, **options)
    run = jaxnn.fit(*task, FLIPPED, resume=set_updates(checkpoint, count), **options)
    assert (run.status, run.epochs, run.loss) == (Status.CONVERGED, expected.epochs, 0)
    assert run.updates == run.progress.state.memory[0].updates == MAX_UPDATES
    assert (run.history[1:] == MAX_UPDATES).all()
    assert f"at least {MAX_UPDATES} updates" in repr(run)


def test_one_resumed_epoch_with_a_saturated_count_is_kept(key):
    task = key, LINEAR, jaxnn.perceptron(rate=9.0)
    checkpoint = set_updates(jaxnn.fit(*task, DATA, epochs=9, params=(np.eye(1, 2),)), MAX_UPDATES)
    run = jaxnn.fit(*task, FLIPPED, epochs=9, target=0.0, resume=checkpoint)
    assert (run.status, run.epochs, run.loss) == (Status.CONVERGED, checkpoint.epochs + 1, 0)


def test_averaged_step_count_saturates():
    rule = jaxnn.averaged(jaxnn.hebb())
    state = rule.init(LINEAR, (jnp.ones((1, 2)),), DATA)
    state = state._replace(memory=state.memory._replace(step_count=jnp.uint32(2**32 - 1)))
    state = jax.jit(rule.step)(LINEAR, state, DATA[:1])
    assert state.memory.step_count == np.uint32(2**32 - 1)
    np.testing.assert_allclose(state.params[0], 1)


def test_recorded_epochs_beyond_int32_do_not_wrap(key):
    options = {"epochs": 2**40, "every": 2**39, "record": "loss", "params": (-np.eye(1, 2),)}
    run = jaxnn.fit(key, LINEAR, jaxnn.perceptron(), DATA, **options)
    assert run.history.tolist() == [1, 0, 0]
    assert run.at.tolist() == [0, 2**31 - 1, 2**31 - 1]
