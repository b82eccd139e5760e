"""Every Optax transformation matches a reference loop, or raises a descriptive error."""

import inspect

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from optax import contrib

import jaxnn
from jaxnn import Data, Network, Status, losses, masks

NET, STEP_COUNT = Network((1, 4, 1)), 7
X = np.linspace(-1, 1, 16)[:, None]
DATA = Data(X, np.sin(3 * X[:, 0]))
ADAM, ADVERSARIAL = optax.adam(0.03), optax.chain(contrib.normalize(), optax.sgd(0.01))

# Values for the required arguments of the factories, by argument name.
ARGUMENTS = {
    **dict.fromkeys(["learning_rate", "step_size", "max_norm", "max_delta", "threshold"], 0.05),
    **dict.fromkeys(["clipping", "decay", "eta", "gamma", "slow_step_size", "l2_norm_clip"], 0.5),
    **dict.fromkeys(
        ["max_linesearch_steps", "max_backtracking_steps", "max_consecutive_errors"], 9
    ),
    **dict.fromkeys(["inner", "optimizer", "base_optimizer", "fast_optimizer"], ADAM),
    "adv_optimizer": ADVERSARIAL,
    "sync_period": 3,
    "noise_multiplier": 1.0,
    "key": 0,
    "weight_dimension_numbers": (contrib.MuonDimensionNumbers(),) * 2,
    "mask": (True, False),
    "freeze_mask": (True, False),
    "transforms": {"a": ADAM, "b": optax.sgd(0.1)},
    "param_labels": ("a", "b"),
    "step_size_fn": lambda step: 0.9**step,
    "should_transform_fn": lambda step: step % 2 == 0,
    "f": lambda updates, params: jax.tree.map(jnp.tanh, updates),
    "measures": {"size": optax.tree.norm},
    "measure_name": "size",
    "measure": optax.tree.norm,
}
PER_EXAMPLE = "dpsgd", "differentially_private_aggregate"
# These only combine transformations, or are components of Sophia and `monitor`.
EXCLUDED = "chain named_chain with_extra_args_support hutchinson_estimator_diag_hessian"
EXCLUDED += " measure_with_ema inject_hyperparams inject_stateful_hyperparams"


def find_optax_factories():
    for module in optax, contrib:
        for name, function in vars(module).items():
            if not inspect.isfunction(function) or name.startswith("_") or name in EXCLUDED.split():
                continue
            return_type = str(inspect.signature(function).return_annotation)
            if "GradientTransformation" in return_type or "GradientTransformation(" in (
                inspect.getsource(function)
            ):
                yield pytest.param(function, id=name)


def create_optimizer(factory):
    parameters = inspect.signature(factory).parameters.values()
    overridden = (
        ["key", "weight_dimension_numbers"] if factory is contrib.scale_by_muon else ["key"]
    )
    required = [p.name for p in parameters if p.default is p.empty or p.name in overridden]
    return factory(**{name: ARGUMENTS[name] for name in required if "kwargs" not in name})


def compute_loss(params):
    return jnp.mean((NET(params, DATA.x)[:, 0] - DATA.y) ** 2)


def run_reference_loop(name, optimizer, params, steps=STEP_COUNT):
    """The loop that Optax's documentation gives for each kind of optimizer."""
    if "lookahead" in name:
        params = optax.LookaheadParams.init_synced(params)

    def run_step(carry, _):
        params, state = carry
        value, grad = jax.value_and_grad(compute_loss)(getattr(params, "fast", params))
        extra_args = {"value": value, "grad": grad, "value_fn": compute_loss}
        extra_args = {"obj_fn": compute_loss} if "sophia" in name else extra_args
        extra_args = (
            {"grad_fn": lambda p, _: jax.grad(compute_loss)(p)} if "sam" in name else extra_args
        )
        update = (
            optimizer if "multi-step" in name else optax.with_extra_args_support(optimizer)
        ).update
        updates, state = update(grad, state, params, **extra_args)
        return (optax.apply_updates(params, updates), state), None

    steps -= steps % 3 if name == "sam" else 0  # between full steps its iterate is adversarial
    params, state = jax.lax.scan(run_step, (params, optimizer.init(params)), length=steps)[0]
    if "schedule_free" in name:
        return contrib.schedule_free_eval_params(state, params)
    return getattr(params, "slow", params)


def assert_matches_reference(name, optimizer, key, compiled=False):
    initial = tuple(np.sin(np.arange(a * b).reshape(a, b) + 1.0) for a, b in NET.shapes)

    def run_fit():
        return jaxnn.fit(
            key, NET, jaxnn.descent(optimizer), DATA, epochs=STEP_COUNT, params=initial
        )

    jax.eval_shape(run_fit)
    with jax.disable_jit(not compiled):  # to compile them all would take minutes
        expected = run_reference_loop(name, optimizer, jax.tree.map(jnp.asarray, initial))
        chex.assert_trees_all_close(run_fit().params, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("factory", list(find_optax_factories()))
@jax.numpy_rank_promotion("allow")
def test_transformation_matches_reference_loop(factory, key, x64):
    name, optimizer = factory.__name__, create_optimizer(factory)
    if name in PER_EXAMPLE:
        with pytest.raises(ValueError, match="per-example gradients"):
            assert_matches_reference(name, optimizer, key)
    elif name.endswith("linesearch"):
        assert_matches_reference(name, optax.chain(optax.sgd(1.0), optimizer), key)
    elif name.startswith("scale_by") or name == "trace":  # alone, these ascend the gradient
        assert_matches_reference(name, optax.chain(optimizer, optax.scale(-0.05)), key)
    else:
        assert_matches_reference(name, optimizer, key)


COMBINED = {
    "clip after a line search": optax.chain(optax.lbfgs(), optax.clip_by_global_norm(0.1)),
    "line search that caches its gradient": optax.chain(
        optax.sgd(1.0), optax.scale_by_backtracking_linesearch(9, store_grad=True), optax.scale(0.5)
    ),
    "opaque sam": contrib.sam(ADAM, ADVERSARIAL, opaque_mode=True),
    "clip before lookahead": optax.chain(optax.clip(0.1), optax.lookahead(ADAM, 3, 0.5)),
    "multi-step": optax.MultiSteps(optax.polyak_sgd(), 2),
    "injected": optax.inject_hyperparams(optax.adam)(0.03),
    "plateau": optax.chain(ADAM, contrib.reduce_on_plateau(patience=1, rtol=0.5)),
}


@pytest.mark.parametrize("name", COMBINED)
def test_combined_transformations_match_reference_loop(name, key, x64):
    assert_matches_reference(name, COMBINED[name], key, compiled=True)


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        (optax.lookahead(optax.lbfgs(), 3, 0.5), "forward only the gradient"),
        (contrib.sam(contrib.schedule_free_sgd(), ADVERSARIAL), "at most one of them"),
        (optax.masked(contrib.schedule_free_sgd(), (True, False)), "all the parameters"),
        (
            optax.stateless(lambda g, w: jax.tree.map(lambda a: a.sum(0), g)),
            "expected the structure",
        ),
    ],
)
def test_unsupported_optimizer_raises_descriptive_error(key, optimizer, message):
    with pytest.raises(ValueError, match=message):
        jaxnn.fit(key, NET, jaxnn.descent(optimizer), DATA, epochs=1)


def test_line_search_with_momentum_does_not_stall_on_plateau():
    rule = jaxnn.descent(optax.chain(optax.adam(1.0), optax.scale_by_zoom_linesearch(15)))
    runs = jaxnn.sweep(lambda k: jaxnn.fit(k, NET, rule, DATA, epochs=200, record="loss"), 8).values
    assert (np.diff(runs.history) == 0).any()
    assert (runs.status == Status.EXHAUSTED).all()


def test_masked_weight_decay_excludes_biases(key):
    decay = masks.weight_decay(0.5, masks.others(masks.biases(NET)))
    rule = jaxnn.descent(optax.chain(optax.set_to_zero(), decay, optax.sgd(1.0)), losses.squared)
    for initial, final in zip(
        NET.init(key), jaxnn.fit(key, NET, rule, DATA, epochs=2).params, strict=True
    ):
        np.testing.assert_allclose(final[:, :-1], initial[:, :-1] / 4, rtol=1e-5)
        np.testing.assert_allclose(final[:, -1], initial[:, -1], rtol=1e-5)
