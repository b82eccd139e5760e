"""Fourteen trials on which `sweep` may be tuned. Each maps a PRNG key to one scalar."""

import blackjax
import diffrax
import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax, random

from experiments import Trial
from experiments.benchmarks.trials.training import minimize_loss


def train_parity_gru(key: Array) -> Array:
    """Test loss of a Flax GRU that learns the running parity of 8 bits."""
    model = nn.Sequential([nn.RNN(nn.GRUCell(8)), nn.Dense(1)])

    def compute_loss(params: dict, key: Array) -> Array:
        bits = random.bernoulli(key, shape=(16, 8, 1)).astype(jnp.float32)
        logits = model.apply(params, 2 * bits - 1)
        return optax.sigmoid_binary_cross_entropy(logits, bits.cumsum(axis=1) % 2).mean()

    init_key, train_key, test_key = random.split(key, 3)
    params = model.init(init_key, jnp.zeros((1, 8, 1)))
    params = minimize_loss(compute_loss, params, optax.adam(0.05), train_key, 150)
    return compute_loss(params, test_key)


def train_orientation_cnn(key: Array) -> Array:
    """Test loss of an Equinox CNN that classifies bar orientation in noisy 8 × 8 images."""
    conv_key, head_key, train_key, test_key = random.split(key, 4)
    layers: list = [
        eqx.nn.Conv2d(1, 4, 3, key=conv_key),
        eqx.nn.Lambda(jax.nn.relu),
        eqx.nn.MaxPool2d(2, 2),
        eqx.nn.Lambda(jnp.ravel),
        eqx.nn.Linear(36, 2, key=head_key),
    ]
    params, static = eqx.partition(eqx.nn.Sequential(layers), eqx.is_array)

    def compute_loss(params: eqx.Module, key: Array) -> Array:
        label_key, position_key, noise_key = random.split(key, 3)
        labels = random.randint(label_key, (16,), 0, 2)
        line = jax.nn.one_hot(random.randint(position_key, (16,), 0, 8), 8)
        images = jnp.where(labels[:, None, None] == 1, line[:, :, None], line[:, None, :])
        images += 0.3 * random.normal(noise_key, images.shape)
        logits = jax.vmap(eqx.combine(params, static))(images[:, None])
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    params = minimize_loss(compute_loss, params, optax.adam(0.02), train_key, 150)
    return compute_loss(params, test_key)


def train_reversal_transformer(key: Array) -> Array:
    """Test loss of a Flax transformer block that learns to reverse 6 tokens."""

    class Transformer(nn.Module):
        @nn.compact
        def __call__(self, tokens: Array) -> Array:
            x = nn.Embed(5, 16)(tokens) + nn.Embed(6, 16)(jnp.arange(6))
            x += nn.MultiHeadDotProductAttention(num_heads=2)(nn.LayerNorm()(x))
            x += nn.Dense(16)(nn.gelu(nn.Dense(32)(nn.LayerNorm()(x))))
            return nn.Dense(5)(x)

    def compute_loss(params: dict, key: Array) -> Array:
        tokens = random.randint(key, (8, 6), 0, 5)
        logits = Transformer().apply(params, tokens)
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, ::-1]).mean()

    init_key, train_key, test_key = random.split(key, 3)
    params = Transformer().init(init_key, jnp.zeros((1, 6), jnp.int32))
    params = minimize_loss(compute_loss, params, optax.adamw(0.01), train_key, 80)
    return compute_loss(params, test_key)


def factorize_ratings(key: Array) -> Array:
    """Test error of Equinox user and item embeddings fitted to noisy ratings of rank 3."""
    keys = random.split(key, 6)
    ratings = random.normal(keys[0], (60, 3)) @ random.normal(keys[1], (3, 40))
    embeddings = (
        eqx.nn.Embedding(weight=0.1 * random.normal(keys[2], (60, 8))),
        eqx.nn.Embedding(weight=0.1 * random.normal(keys[3], (40, 8))),
    )

    def compute_loss(embeddings: tuple, key: Array) -> Array:
        user_key, item_key, noise_key = random.split(key, 3)
        users = random.randint(user_key, (64,), 0, 60)
        items = random.randint(item_key, (64,), 0, 40)
        observed = ratings[users, items] + 0.1 * random.normal(noise_key, (64,))
        predicted = jnp.sum(
            jax.vmap(embeddings[0])(users) * jax.vmap(embeddings[1])(items), axis=-1
        )
        return jnp.mean((predicted - observed) ** 2)

    embeddings = minimize_loss(compute_loss, embeddings, optax.adam(0.03), keys[4], 600)
    return compute_loss(embeddings, keys[5])


def sample_logistic_posterior(key: Array) -> Array:
    """Posterior mean of a logistic regression's first weight (true value 1), by BlackJAX's NUTS."""
    x_key, y_key, chain_key = random.split(key, 3)
    x = random.normal(x_key, (100, 5))
    y = random.bernoulli(y_key, jax.nn.sigmoid(x @ jnp.linspace(1, -1, 5)))

    def compute_log_density(w: Array) -> Array:
        return jnp.sum(y * (x @ w) - jax.nn.softplus(x @ w)) - w @ w / 2

    nuts = blackjax.nuts(compute_log_density, step_size=0.15, inverse_mass_matrix=jnp.ones(5))

    def run_step(state: tuple, key: Array) -> tuple[tuple, Array]:
        new_state, _ = nuts.step(key, state)
        return new_state, new_state.position

    _, samples = lax.scan(run_step, nuts.init(jnp.zeros(5)), random.split(chain_key, 300))
    return samples[50:, 0].mean()


def simulate_ising_model(key: Array) -> Array:
    """Mean |magnetization| of a 16 × 16 Ising model at β = 0.45, by checkerboard Metropolis."""
    site_parity = jnp.indices((16, 16)).sum(axis=0) % 2

    def run_step(spins: Array, key: Array) -> tuple[Array, Array]:
        for parity, flip_key in enumerate(random.split(key)):
            neighbor_sum = sum(jnp.roll(spins, shift, axis) for shift in (1, -1) for axis in (0, 1))
            is_accepted = random.uniform(flip_key, spins.shape) < jnp.exp(
                -2 * 0.45 * spins * neighbor_sum
            )
            spins = jnp.where(is_accepted & (site_parity == parity), -spins, spins)
        return spins, jnp.abs(spins.mean())

    _, magnetization = lax.scan(run_step, jnp.ones((16, 16)), random.split(key, 500))
    return magnetization[100:].mean()


def integrate_lotka_volterra(key: Array) -> Array:
    """Mean number of prey under random rates, by Diffrax's adaptive Tsit5."""

    def evaluate_vector_field(t: object, y: Array, rates: Array) -> Array:
        prey, predators = y
        a, b, c, d = rates
        return jnp.stack([prey * (a - b * predators), predators * (d * prey - c)])

    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(evaluate_vector_field),
        diffrax.Tsit5(),
        t0=0.0,
        t1=150.0,
        dt0=0.1,
        y0=jnp.ones(2),
        args=jnp.array([1.5, 1.0, 3.0, 1.0]) * jnp.exp(0.2 * random.normal(key, (4,))),
        saveat=diffrax.SaveAt(ts=jnp.linspace(0, 150, 300)),
        stepsize_controller=diffrax.PIDController(rtol=1e-5, atol=1e-6),
    )
    return jnp.mean(solution.ys[:, 0])


def price_heston_option(key: Array) -> Array:
    """Price of a call option in the Heston model, from 64 Euler–Maruyama paths."""
    dt, interest_rate, correlation = 1 / 250, 0.02, -0.7

    def run_step(carry: tuple, key: Array) -> tuple:
        log_price, variance = carry
        dw, dz = jnp.sqrt(dt) * random.normal(key, (2, 64))
        v = jnp.maximum(variance, 0)
        log_price += (interest_rate - v / 2) * dt + jnp.sqrt(v) * dw
        variance_noise = correlation * dw + jnp.sqrt(1 - correlation**2) * dz
        variance += 2 * (0.04 - v) * dt + 0.3 * jnp.sqrt(v) * variance_noise
        return (log_price, variance), None

    initial_carry = (jnp.zeros(64), jnp.full(64, 0.04))
    (log_price, _), _ = lax.scan(run_step, initial_carry, random.split(key, 250))
    return jnp.exp(-interest_rate) * jnp.maximum(jnp.exp(log_price) - 1, 0).mean()


def minimize_rosenbrock(key: Array) -> Array:
    """Final value of Rosenbrock's function in 10 dimensions under a separable NES."""

    def evaluate_rosenbrock(x: Array) -> Array:
        return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    utility = jnp.maximum(0, jnp.log(17) - jnp.log(jnp.arange(1, 33)))
    utility = utility / utility.sum() - 1 / 32

    def run_generation(carry: tuple, key: Array) -> tuple:
        mean, sigma = carry
        noise = random.normal(key, (32, 10))
        sorted_noise = noise[jnp.argsort(jax.vmap(evaluate_rosenbrock)(mean + sigma * noise))]
        mean += sigma * (utility @ sorted_noise)
        sigma *= jnp.exp(0.17 * utility @ (sorted_noise**2 - 1))
        return (mean, sigma), None

    (mean, _), _ = lax.scan(
        run_generation, (jnp.full(10, -1.0), jnp.ones(10)), random.split(key, 300)
    )
    return evaluate_rosenbrock(mean)


def run_q_learning(key: Array) -> Array:
    """Mean reward in the last 3000 steps of ε-greedy Q-learning in a 5 × 5 gridworld."""
    moves = jnp.array([[0, 1], [1, 0], [0, -1], [-1, 0]])

    def run_step(carry: tuple, key: Array) -> tuple[tuple, Array]:
        q, position = carry
        explore_key, action_key = random.split(key)
        values = q[position[0], position[1]]
        is_exploring = random.bernoulli(explore_key, 0.1)
        action = jnp.where(is_exploring, random.randint(action_key, (), 0, 4), values.argmax())
        new_position = jnp.clip(position + moves[action], 0, 4)
        is_terminal = jnp.all(new_position == 4)
        target = jnp.where(is_terminal, 1.0, 0.9 * q[new_position[0], new_position[1]].max())
        q = q.at[position[0], position[1], action].add(0.5 * (target - values[action]))
        return (q, jnp.where(is_terminal, 0, new_position)), is_terminal

    initial_carry = (jnp.ones((5, 5, 4)), jnp.zeros(2, jnp.int32))
    _, rewards = lax.scan(run_step, initial_carry, random.split(key, 5000))
    return rewards[2000:].mean()


def run_thompson_sampling(key: Array) -> Array:
    """Regret of Thompson sampling after 300 pulls of 10 Bernoulli arms."""
    arms_key, run_key = random.split(key)
    probabilities = random.uniform(arms_key, (10,))

    def pull_arm(carry: tuple, key: Array) -> tuple[tuple, Array]:
        successes, failures = carry
        posterior_key, reward_key = random.split(key)
        arm = random.beta(posterior_key, successes, failures).argmax()
        reward = random.bernoulli(reward_key, probabilities[arm]).astype(jnp.float32)
        return (
            successes.at[arm].add(reward),
            failures.at[arm].add(1 - reward),
        ), probabilities.max() - probabilities[arm]

    _, regrets = lax.scan(pull_arm, (jnp.ones(10), jnp.ones(10)), random.split(run_key, 300))
    return regrets.sum()


def fit_gaussian_mixture(key: Array) -> Array:
    """Mean log likelihood of 4 Gaussians with full covariances, fitted to 200 points by EM."""
    center_key, noise_key, init_key = random.split(key, 3)
    centers = 3 * random.normal(center_key, (4, 3))
    x = jnp.repeat(centers, 50, axis=0) + random.normal(noise_key, (200, 3))
    log_pdf = jax.vmap(jax.scipy.stats.multivariate_normal.logpdf, (None, 0, 0), 1)

    def run_step(carry: tuple, _: None) -> tuple[tuple, Array]:
        weights, means, covariances = carry
        log_joint = jnp.log(weights) + log_pdf(x, means, covariances)
        responsibilities = jax.nn.softmax(log_joint, axis=1)
        counts = responsibilities.sum(axis=0) + 1e-6
        means = responsibilities.T @ x / counts[:, None]
        offsets = x[:, None] - means
        scatter = jnp.einsum("nk,nki,nkj->kij", responsibilities, offsets, offsets)
        covariances = scatter / counts[:, None, None] + 1e-3 * jnp.eye(3)
        return (counts / 200, means, covariances), jax.nn.logsumexp(log_joint, axis=1).mean()

    means = random.choice(init_key, x, (4,), replace=False)
    initial_carry = (jnp.full(4, 0.25), means, jnp.tile(jnp.eye(3), (4, 1, 1)))
    _, likelihoods = lax.scan(run_step, initial_carry, length=80)
    return likelihoods[-1]


def integrate_kuramoto(key: Array) -> Array:
    """Final order parameter of 20 Kuramoto oscillators on a random graph, by Runge–Kutta."""
    graph_key, frequency_key, phase_key = random.split(key, 3)
    upper = jnp.triu(random.bernoulli(graph_key, 0.3, (20, 20)), 1)
    coupling, frequencies, dt = 0.4 * (upper | upper.T), random.normal(frequency_key, (20,)), 0.1

    def evaluate_vector_field(phases: Array) -> Array:
        return frequencies + jnp.sum(coupling * jnp.sin(phases - phases[:, None]), axis=1)

    def run_step(_: int, phases: Array) -> Array:
        k1 = evaluate_vector_field(phases)
        k2 = evaluate_vector_field(phases + dt / 2 * k1)
        k3 = evaluate_vector_field(phases + dt / 2 * k2)
        k4 = evaluate_vector_field(phases + dt * k3)
        return phases + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    phases = lax.fori_loop(0, 200, run_step, random.uniform(phase_key, (20,), maxval=2 * jnp.pi))
    return jnp.abs(jnp.exp(1j * phases).mean())


def run_particle_filter(key: Array) -> Array:
    """Error of a bootstrap filter with 128 particles that tracks a stochastic volatility."""
    state_key, noise_key, init_key, run_key = random.split(key, 4)
    process_noise = 0.3 * random.normal(state_key, (150,))
    _, true_states = lax.scan(
        lambda x, noise: (0.95 * x + noise,) * 2, jnp.zeros(()), process_noise
    )
    observed = jnp.exp(true_states / 2) * random.normal(noise_key, (150,))

    def run_step(particles: Array, inputs: tuple) -> tuple[Array, Array]:
        y, key = inputs
        transition_key, resample_key = random.split(key)
        particles = 0.95 * particles + 0.3 * random.normal(transition_key, (128,))
        weights = jax.nn.softmax(jax.scipy.stats.norm.logpdf(y, scale=jnp.exp(particles / 2)))
        return random.choice(resample_key, particles, (128,), p=weights), weights @ particles

    initial_particles = random.normal(init_key, (128,))
    _, estimates = lax.scan(run_step, initial_particles, (observed, random.split(run_key, 150)))
    return jnp.mean((estimates - true_states) ** 2)


# For each name, the trial and its minimum number of seeds.
TRIALS: dict[str, tuple[Trial, int]] = {
    "GRU, parity": (train_parity_gru, 256),
    "CNN, bars": (train_orientation_cnn, 256),
    "Transformer, reversal": (train_reversal_transformer, 192),
    "Matrix factorization": (factorize_ratings, 256),
    "NUTS, logistic regression": (sample_logistic_posterior, 256),
    "Metropolis, Ising model": (simulate_ising_model, 160),
    "Tsit5, Lotka–Volterra": (integrate_lotka_volterra, 4096),
    "Euler–Maruyama, Heston": (price_heston_option, 4096),
    "NES, Rosenbrock": (minimize_rosenbrock, 512),
    "Q-learning, grid": (run_q_learning, 2048),
    "Thompson sampling": (run_thompson_sampling, 512),
    "EM, Gaussian mixture": (fit_gaussian_mixture, 1024),
    "Runge–Kutta, Kuramoto": (integrate_kuramoto, 512),
    "Particle filter, volatility": (run_particle_filter, 1024),
}
