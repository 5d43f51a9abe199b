"""Inputs of the kinds on which rounding goes wrong in real models. Each changes standard normal tensors in place."""

import math

import torch

from benchmarks.mutation.tasks import IGNORED

MASSIVE = 8000.0


def activations_of(task, tensors):
    """(rows, the end of their range). Queries and keys are left out: at large scores the model itself is no guide."""
    limits = dict.fromkeys("XRGU", 9984.0 if task.logits else 9.96e6) | {"V": 9984.0}
    return [(tensor.flatten(1), limits[name]) for name, tensor in tensors.items() if name in limits]


def _for_each_row(rows, low, high):
    """Evenly spaced, in a random order, so that a few rows still cover the range."""
    steps = torch.randperm(len(rows), device=rows.device) + torch.rand(len(rows), device=rows.device)
    return (low + (high - low) * steps / len(rows))[:, None]


def row_scales(activations, _):
    for rows, limit in activations:
        rows.copy_((rows * 2 ** _for_each_row(rows, -24, math.log2(limit / 4))).clamp(-limit, limit))


def near_constant(activations, tensors):
    """From rows in which one element is a step apart to rows that spread by a few steps."""
    for rows, limit in activations:
        level = (2 ** _for_each_row(rows, 0, math.log2(limit / 2))).bfloat16().float()
        rows.copy_(level * (1 + rows * 2 ** _for_each_row(rows, -11, -6)))
        rows[1::2] *= -1
    if "R" in tensors:
        tensors["R"].zero_()


def massive_channels(activations, tensors):
    """In every third row, so that its neighbours show what leaks from it. In a matrix product the channels cancel."""
    for rows, _ in activations:
        rows *= 0.05
        rows[::3, 0] = rows[::3, -1] = MASSIVE
    if "W" in tensors and tensors["W"].ndim == 2:
        tensors["W"][:, -1] = -tensors["W"][:, 0]


def opposed(activations, tensors):
    """A residual that nearly cancels its input, or else rows whose halves do."""
    for rows, _ in activations:
        half = rows.shape[1] // 2
        rows *= 64
        rows[:, half : 2 * half] = rows[:, :half] * (torch.randn_like(rows[:, :half]).float() / 128 - 1)
    if "R" in tensors:
        tensors["R"].copy_(tensors["X"] * (torch.randn_like(tensors["X"]).float() / 128 - 1))


def peaked(activations, tensors):
    """A confident row: one logit far above the rest, which is mostly the target, and a runner-up."""
    if "Q" in tensors:
        tensors["Q"] *= 4
    for rows, _ in activations:
        places = torch.randint(rows.shape[1], (len(rows), 2), device=rows.device)
        peak = _for_each_row(rows, 16, 48)
        rows *= 2
        rows.scatter_(1, places[:, 1:], (peak - _for_each_row(rows, 3, 9)).to(rows.dtype))
        rows.scatter_(1, places[:, :1], peak.to(rows.dtype))
        if "T" in tensors:
            tensors["T"].copy_(places[:, 0])
            tensors["T"][3::8], tensors["T"][7::8] = places[3::8, 1], IGNORED


HARD = {change.__name__: change for change in (row_scales, near_constant, massive_channels, opposed, peaked)}
