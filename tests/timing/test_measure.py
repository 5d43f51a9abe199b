from itertools import chain, repeat
from types import SimpleNamespace

import pytest

from tfe_trl.reward.timing import measure


@pytest.fixture
def card(monkeypatch):
    """Bursts of a kernel on a card that is slower by each of `slowdowns` in turn. Only they and rests take time."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(measure, "time", clock)

    def make(latency_us, slowdowns, interrupted_every=10**9):
        def burst(runs):
            slowdown = next(slowdowns)
            latencies = [latency_us * slowdown + 2500 * (run % interrupted_every == 1) for run in range(runs)]
            clock.sleep(sum(latencies) / 1e6)
            return measure.Burst(latencies, (200 * slowdown, 200 * slowdown))

        return burst

    make.clock = clock
    return make


def test_runs_at_a_lowered_clock_or_cut_by_another_process_do_not_count(card):
    sampler = measure.Sampler(200)
    assert sampler.latency_us(card(20.0, repeat(0.97))) < 20  # a moment above the rated clock sets no new standard
    assert (sampler.latency_us(card(20.0, repeat(1))), card.clock.now < 0.1) == (20, True)
    assert sampler.latency_us(card(20.0, chain([1.09] * 12, repeat(1)))) == 20
    assert sampler.latency_us(card(20.0, repeat(1), interrupted_every=3)) == 20


def test_a_card_that_stays_slow_is_waited_for_once(card):
    sampler = measure.Sampler(200)
    assert sampler.latency_us(card(100.0, repeat(1.25))) == 125
    waited = card.clock.now
    assert sampler.latency_us(card(100.0, repeat(1.25))) == 125
    assert waited > measure.PATIENCE_S > 10 * (card.clock.now - waited)


def test_a_long_kernel_leaves_the_card_idle_most_of_the_time(card):
    assert measure.Sampler(200).latency_us(card(1000.0, repeat(1))) == 1000
    assert card.clock.now > 3 * measure.LONG_BURSTS * measure.BURST_US / 1e6


def test_a_very_slow_kernel_runs_only_twice(card):
    assert measure.Sampler(200).latency_us(card(5e6, iter([1]))) == 5e6
