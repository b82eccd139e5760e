"""Twelve trials held out from the tuning of `sweep`. Each maps a PRNG key to one scalar."""

import blackjax
import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax, random
from jax.experimental.ode import odeint

from experiments import Trial
from experiments.benchmarks.trials.training import minimize_loss


def train_adding_lstm(key: Array) -> Array:
    """Test error of an Equinox LSTM that adds the two marked numbers among 12."""
    cell_key, head_key, train_key, test_key = random.split(key, 4)
    model = (eqx.nn.LSTMCell(2, 12, key=cell_key), eqx.nn.Linear(12, "scalar", key=head_key))

    def predict_sum(model: tuple, inputs: Array) -> Array:
        cell, head = model
        initial_state = (jnp.zeros(12), jnp.zeros(12))
        (hidden, _), _ = lax.scan(lambda state, x: (cell(x, state), None), initial_state, inputs)
        return head(hidden)

    def compute_loss(model: tuple, key: Array) -> Array:
        value_key, mask_key = random.split(key)
        values = random.uniform(value_key, (12, 12), minval=-1)
        mask = jax.nn.one_hot(random.randint(mask_key, (12, 2), 0, 6), 6).reshape(12, 12)
        sums = jax.vmap(predict_sum, (None, 0))(model, jnp.stack([values, mask], axis=-1))
        return jnp.mean((sums - jnp.sum(values * mask, axis=1)) ** 2)

    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(0.03))
    model = minimize_loss(compute_loss, model, optimizer, train_key, 160)
    return compute_loss(model, test_key)


def train_denoising_cnn(key: Array) -> Array:
    """Test error of a Flax convolutional net that removes noise of variance 0.25 from waves."""
    layers: list = [nn.Conv(6, (5,)), nn.gelu, nn.Conv(6, (3,), kernel_dilation=2), nn.gelu]
    model = nn.Sequential([*layers, nn.Conv(1, (3,))])

    def compute_loss(params: dict, key: Array) -> Array:
        wave_key, noise_key = random.split(key)
        frequency, phase = random.uniform(wave_key, (2, 8, 1, 1))
        clean = jnp.sin((0.1 + 0.3 * frequency) * jnp.arange(32)[:, None] + 2 * jnp.pi * phase)
        noisy = clean + 0.5 * random.normal(noise_key, clean.shape)
        return optax.squared_error(model.apply(params, noisy), clean).mean()

    init_key, train_key, test_key = random.split(key, 3)
    params = model.init(init_key, jnp.zeros((1, 32, 1)))
    params = minimize_loss(compute_loss, params, optax.sgd(0.03, momentum=0.9), train_key, 100)
    return compute_loss(params, test_key)


def train_attention_regressor(key: Array) -> Array:
    """Test error of Equinox cross-attention that predicts a linear function from 12 examples."""
    init_key, train_key, test_key = random.split(key, 3)
    attention = eqx.nn.MultiheadAttention(
        num_heads=3, query_size=2, value_size=1, output_size=1, qk_size=4, vo_size=4, key=init_key
    )
    params, static = eqx.partition(attention, eqx.is_array)

    def compute_loss(params: eqx.Module, key: Array) -> Array:
        x_key, weight_key = random.split(key)
        x = random.normal(x_key, (8, 16, 2))
        y = x @ random.normal(weight_key, (8, 2, 1))
        predicted = jax.vmap(eqx.combine(params, static))(x[:, 12:], x[:, :12], y[:, :12])
        return jnp.mean((predicted - y[:, 12:]) ** 2)

    optimizer = optax.adam(optax.cosine_decay_schedule(0.05, 150))
    params = minimize_loss(compute_loss, params, optimizer, train_key, 150)
    return compute_loss(params, test_key)


def train_skip_gram(key: Array) -> Array:
    """Test loss of Flax skip-gram embeddings, with negative sampling, of 100 words in 10 topics."""

    class SkipGram(nn.Module):
        @nn.compact
        def __call__(self, words: Array, contexts: Array) -> Array:
            return jnp.einsum("bd,bkd->bk", nn.Embed(100, 12)(words), nn.Embed(100, 12)(contexts))

    def compute_loss(params: dict, key: Array) -> Array:
        word_key, positive_key, negative_key = random.split(key, 3)
        words = random.randint(word_key, (32,), 0, 100)
        positives = words[:, None] // 10 * 10 + random.randint(positive_key, (32, 1), 0, 10)
        negatives = random.randint(negative_key, (32, 4), 0, 100)
        scores = SkipGram().apply(params, words, jnp.hstack([positives, negatives]))
        return optax.sigmoid_binary_cross_entropy(scores, jax.nn.one_hot(0, 5)).mean()

    init_key, train_key, test_key = random.split(key, 3)
    params = SkipGram().init(init_key, jnp.zeros(1, jnp.int32), jnp.zeros((1, 5), jnp.int32))
    params = minimize_loss(compute_loss, params, optax.rmsprop(0.02), train_key, 300)
    return compute_loss(params, test_key)


def sample_gaussian_process_posterior(key: Array) -> Array:
    """Error of the log rate in Poisson GP regression, by BlackJAX's elliptical slice sampler."""
    rate_key, count_key, chain_key = random.split(key, 3)
    t = jnp.linspace(0, 1, 24)
    covariance = jnp.exp(-((t[:, None] - t) ** 2) / 0.1) + 1e-3 * jnp.eye(24)
    log_rate = random.multivariate_normal(rate_key, jnp.zeros(24), covariance)
    counts = random.poisson(count_key, jnp.exp(log_rate))
    sampler = blackjax.elliptical_slice(
        lambda f: jnp.sum(counts * f - jnp.exp(f)), mean=jnp.zeros(24), cov=covariance
    )

    def run_step(state: tuple, key: Array) -> tuple[tuple, Array]:
        new_state, _ = sampler.step(key, state)
        return new_state, new_state.position

    _, samples = lax.scan(run_step, sampler.init(jnp.zeros(24)), random.split(chain_key, 500))
    return jnp.mean((samples[100:].mean(axis=0) - log_rate) ** 2)


def sample_hierarchical_posterior(key: Array) -> Array:
    """Posterior mean of the standard deviation (true value 2) of 15 group means, by Gibbs."""
    group_key, noise_key, chain_key = random.split(key, 3)
    y = 2 * random.normal(group_key, (15, 1)) + random.normal(noise_key, (15, 6))

    def run_step(carry: tuple, key: Array) -> tuple[tuple, Array]:
        mu, tau2, sigma2 = carry
        keys = random.split(key, 4)
        variance = 1 / (6 / sigma2 + 1 / tau2)
        theta = variance * (y.sum(axis=1) / sigma2 + mu / tau2)
        theta += jnp.sqrt(variance) * random.normal(keys[0], (15,))
        mu = theta.mean() + jnp.sqrt(tau2 / 15) * random.normal(keys[1])
        tau2 = (1 + jnp.sum((theta - mu) ** 2) / 2) / random.gamma(keys[2], 1 + 15 / 2)
        sigma2 = (1 + jnp.sum((y - theta[:, None]) ** 2) / 2) / random.gamma(keys[3], 1 + 90 / 2)
        return (mu, tau2, sigma2), jnp.sqrt(tau2)

    _, tau_samples = lax.scan(run_step, (0.0, 1.0, 1.0), random.split(chain_key, 600))
    return tau_samples[100:].mean()


def integrate_van_der_pol(key: Array) -> Array:
    """Mean square of a driven Van der Pol oscillator of random damping, by adaptive `odeint`."""
    damping_key, init_key = random.split(key)

    def evaluate_vector_field(y: Array, t: Array, damping: Array) -> Array:
        x, v = y
        return jnp.stack([v, damping * (1 - x**2) * v - x + 0.5 * jnp.sin(t)])

    damping = random.uniform(damping_key, minval=1, maxval=8)
    initial_state = random.normal(init_key, (2,))
    trajectory = odeint(
        evaluate_vector_field,
        initial_state,
        jnp.linspace(0, 100, 50),
        damping,
        rtol=1e-5,
        atol=1e-5,
    )
    return jnp.mean(trajectory[:, 0] ** 2)


def integrate_burgers(key: Array) -> Array:
    """Final ÷ initial energy of a random wave in viscous Burgers flow, by finite volumes."""
    amplitude_key, phase_key = random.split(key)
    dx, dt, viscosity = 2 * jnp.pi / 128, 0.002, 0.02
    x, modes = dx * jnp.arange(128), jnp.arange(1, 5)
    amplitudes = random.normal(amplitude_key, (4,)) / modes
    phases = random.uniform(phase_key, (4, 1), maxval=2 * jnp.pi)
    initial_u = amplitudes @ jnp.sin(modes[:, None] * x + phases)

    def compute_time_derivative(u: Array) -> Array:
        right = jnp.roll(u, -1)
        speed = jnp.maximum(jnp.abs(u), jnp.abs(right))
        flux = (u**2 + right**2) / 4 - (speed / 2 + viscosity / dx) * (right - u)
        return (jnp.roll(flux, 1) - flux) / dx

    def run_step(_: int, u: Array) -> Array:
        euler_u = u + dt * compute_time_derivative(u)
        return (u + euler_u + dt * compute_time_derivative(euler_u)) / 2

    return jnp.mean(lax.fori_loop(0, 1000, run_step, initial_u) ** 2) / jnp.mean(initial_u**2)


def solve_knapsack(key: Array) -> Array:
    """Best value of a 30-item knapsack, by a genetic algorithm with tournament selection."""
    item_key, init_key, run_key = random.split(key, 3)
    values, weights = random.uniform(item_key, (2, 30))

    def compute_fitness(population: Array) -> Array:
        total_weight = population @ weights
        return jnp.where(total_weight <= 5, population @ values, -total_weight)

    def run_generation(population: Array, key: Array) -> tuple[Array, None]:
        selection_key, crossover_key, mutation_key = random.split(key, 3)
        scores = compute_fitness(population)
        a, b = random.randint(selection_key, (2, 2, 40), 0, 40)
        first_parents, second_parents = population[jnp.where(scores[a] > scores[b], a, b)]
        children = jnp.where(
            random.bernoulli(crossover_key, shape=(40, 30)), first_parents, second_parents
        )
        children ^= random.bernoulli(mutation_key, 1 / 30, (40, 30))
        return children.at[0].set(population[scores.argmax()]), None

    initial_population = random.bernoulli(init_key, 0.2, (40, 30))
    population, _ = lax.scan(run_generation, initial_population, random.split(run_key, 100))
    return compute_fitness(population).max()


def run_sarsa(key: Array) -> Array:
    """Mean reward of the last 1500 softmax SARSA(λ) steps in a random MDP with N(0, 1) rewards."""
    transition_key, reward_key, run_key = random.split(key, 3)
    transitions = 2 * random.normal(transition_key, (12, 3, 12))
    rewards = random.normal(reward_key, (12, 3))

    def run_step(carry: tuple, key: Array) -> tuple[tuple, Array]:
        q, trace, state, action = carry
        state_key, action_key = random.split(key)
        new_state = random.categorical(state_key, transitions[state, action])
        new_action = random.categorical(action_key, q[new_state] / 0.5)
        td_error = rewards[state, action] + 0.8 * q[new_state, new_action] - q[state, action]
        trace = (0.8 * 0.7 * trace).at[state, action].set(1.0)
        return (q + 0.1 * td_error * trace, trace, new_state, new_action), rewards[state, action]

    initial_carry = (jnp.full((12, 3), 5.0), jnp.zeros((12, 3)), 0, 0)
    _, step_rewards = lax.scan(run_step, initial_carry, random.split(run_key, 3000))
    return step_rewards[1500:].mean()


def train_point_mass_policy(key: Array) -> Array:
    """Return of a Gaussian policy that REINFORCE trains to bring a point mass to the origin."""
    policy = nn.Sequential([nn.Dense(16), nn.tanh, nn.Dense(1)])

    def run_episode(params: dict, key: Array) -> tuple[Array, Array]:
        def run_step(state: Array, key: Array) -> tuple[Array, tuple[Array, Array]]:
            mean = jnp.squeeze(jnp.asarray(policy.apply(params, state)))
            force = lax.stop_gradient(mean + 0.5 * random.normal(key))
            state += 0.2 * jnp.stack([state[1], jnp.clip(force, -2, 2)])
            return state, (-state @ state, jax.scipy.stats.norm.logpdf(force, mean, 0.5))

        keys = random.split(key, 21)
        return lax.scan(run_step, random.uniform(keys[0], (2,), minval=-1), keys[1:])[1]

    def compute_loss(params: dict, key: Array) -> Array:
        rewards, log_probabilities = jax.vmap(run_episode, (None, 0))(params, random.split(key, 16))
        returns = lax.cumsum(rewards, axis=1, reverse=True)
        return -jnp.mean(log_probabilities * jax.nn.standardize(returns, axis=0))

    init_key, train_key, test_key = random.split(key, 3)
    params = minimize_loss(
        compute_loss, policy.init(init_key, jnp.zeros(2)), optax.adam(0.02), train_key, 80
    )
    rewards, _ = jax.vmap(run_episode, (None, 0))(params, random.split(test_key, 16))
    return rewards.sum(axis=1).mean()


def run_kalman_filter(key: Array) -> Array:
    """Position error of an extended Kalman filter that tracks a target by ranges to 3 beacons."""
    process_key, noise_key = random.split(key)
    beacons = jnp.array([[-20.0, -10.0], [20.0, -10.0], [0.0, 25.0]])
    transition = jnp.kron(jnp.array([[1.0, 0.1], [0.0, 0.95]]), jnp.eye(2))
    process_std = jnp.array([0.02, 0.02, 0.2, 0.2])

    def compute_ranges(state: Array) -> Array:
        return jnp.linalg.norm(state[:2] - beacons, axis=1)

    def run_step(carry: tuple, inputs: tuple) -> tuple[tuple, Array]:
        (state, mean, covariance), (process_noise, noise) = carry, inputs
        state, mean = transition @ state + process_std * process_noise, transition @ mean
        covariance = transition @ covariance @ transition.T + jnp.diag(process_std**2)
        jacobian = jax.jacfwd(compute_ranges)(mean)
        innovation_covariance = jacobian @ covariance @ jacobian.T + 0.25 * jnp.eye(3)
        gain = jnp.linalg.solve(innovation_covariance, jacobian @ covariance).T
        mean += gain @ (compute_ranges(state) + 0.5 * noise - compute_ranges(mean))
        covariance = (jnp.eye(4) - gain @ jacobian) @ covariance
        return (state, mean, covariance), jnp.sum((mean[:2] - state[:2]) ** 2)

    inputs = (random.normal(process_key, (300, 4)), random.normal(noise_key, (300, 3)))
    _, errors = lax.scan(run_step, (jnp.zeros(4), jnp.zeros(4), jnp.eye(4)), inputs)
    return jnp.sqrt(errors.mean())


# For each name, the trial and its minimum number of seeds.
TRIALS: dict[str, tuple[Trial, int]] = {
    "LSTM, adding": (train_adding_lstm, 64),
    "CNN, denoising": (train_denoising_cnn, 64),
    "Attention, in-context regression": (train_attention_regressor, 128),
    "Skip-gram": (train_skip_gram, 256),
    "Elliptical slice, Gaussian process": (sample_gaussian_process_posterior, 768),
    "Gibbs, hierarchical model": (sample_hierarchical_posterior, 1024),
    "Dormand–Prince, Van der Pol": (integrate_van_der_pol, 4096),
    "Finite volumes, Burgers": (integrate_burgers, 2048),
    "Genetic algorithm, knapsack": (solve_knapsack, 512),
    "SARSA(λ), random MDP": (run_sarsa, 512),
    "REINFORCE, point mass": (train_point_mass_policy, 256),
    "Extended Kalman filter, ranges": (run_kalman_filter, 1024),
}
