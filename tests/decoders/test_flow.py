import math

import pytest
import torch
from scipy import stats

from grpo_probe.decoders import flow


def gaussian_field(data_std):
    """The exact velocity for zero-mean Gaussian data."""
    return lambda x, t: (t - (1 - t) * data_std**2) / (t**2 + (1 - t) ** 2 * data_std**2) * x


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def output_std(data_std, steps, take_step, noise_level):
    """Exact, since the sampler is linear: row i carries only the i-th source of noise."""
    sources = torch.eye(steps + 1, dtype=torch.float64)[:, :, None]
    field = gaussian_field(data_std)
    sample = flow.sample_path(field, sources[:, 0], sources[:, 1:], take_step, noise_level)
    return sample.path[:, -1].norm().item()


@pytest.mark.parametrize(
    ("data_std", "euler_std", "sde_std", "tolerance"),
    [
        (1, 0.879, 0.931, 1e-3),
        (0.3, 0.2469, 0.2704, 3e-4),
        (0.05, 0.0199, 0.0535, 1e-4),
        (0.01, 0.0009, 0.0551, 1e-4),
    ],
)
def test_ten_steps_give_the_known_stds(data_std, euler_std, sde_std, tolerance):
    gain = flow.euler(gaussian_field(data_std), torch.ones(1, 1), 10).item()
    assert gain == pytest.approx(euler_std, abs=tolerance)
    assert output_std(data_std, 10, flow.sde_step, 0.5) == pytest.approx(sde_std, abs=tolerance)


def test_the_sde_keeps_the_data_distribution_in_the_limit():
    assert output_std(0.3, 1000, flow.sde_step, 0.5) == pytest.approx(0.3, abs=1e-3)


def test_heun_is_second_order_and_never_asks_for_time_zero():
    times = []

    def field(x, t):
        times.append(t)
        return gaussian_field(1.0)(x, t)

    errors = [abs(flow.heun(field, torch.ones(1).double(), n).item() - 1) for n in (30, 60)]
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.15)
    assert min(times) == pytest.approx(1 / 60) and len(times) == 59 + 119


def test_the_sde_without_noise_is_euler_bit_for_bit():
    field, start = lambda x, t: torch.sin(3 * x + t), normal(8, 5)
    sample = flow.sample_path(field, start, normal(8, 10, 5, seed=1), flow.sde_step, 0.0)
    assert sample.path[:, -1].numpy().tobytes() == flow.euler(field, start, 10).numpy().tobytes()
    assert not sample.drawn.any()


def test_sde_log_probs_are_the_gaussians_summed_over_dimensions():
    noise = normal(3, 4, 2, 5, seed=1)
    sample = flow.sample_path(gaussian_field(0.3), normal(3, 2, 5), noise, flow.sde_step, 0.5)
    for step, odds in enumerate([1 / 0.25, 0.75 / 0.25, 0.5 / 0.5, 0.25 / 0.75]):
        std = 0.5 * math.sqrt(odds) * math.sqrt(0.25)
        expected = stats.norm.logpdf(std * noise[:, step], scale=std).sum(axis=(1, 2))
        assert sample.log_prob[:, step].numpy() == pytest.approx(expected, abs=1e-4)


def test_the_one_step_sde_is_euler_on_every_other_step():
    field, only = gaussian_field(0.3), torch.tensor([0, 2, 3])
    sample = flow.sample_path(
        field, normal(3, 5), normal(3, 4, 5, seed=1), flow.sde_step, 0.5, only
    )
    assert sample.drawn.tolist() == (only[:, None] == torch.arange(4)).tolist()
    assert ((sample.log_prob != 0) == sample.drawn).all()
    for step in range(4):
        x = sample.path[:, step]
        is_euler = (sample.path[:, step + 1] == x - 0.25 * field(x, 1 - step / 4)).all(dim=1)
        assert is_euler.tolist() == (only != step).tolist()


def test_cps_keeps_the_noise_at_t_and_ends_without_any():
    field = gaussian_field(0.0)
    sample = flow.sample_path(
        field, normal(20_000, 1), normal(20_000, 5, 1, seed=1), flow.cps_step, 0.7
    )
    assert sample.path.std(dim=0)[:, 0].tolist() == pytest.approx(
        [1, 0.8, 0.6, 0.4, 0.2, 0], abs=0.01
    )
    assert sample.drawn[0].tolist() == [True] * 4 + [False]
    assert output_std(0.3, 10, flow.cps_step, 0.0) == pytest.approx(0.2469, abs=3e-4)
