"""The learning rate and the EMA's decay as functions of the step, so that neither has state to save."""

import math

from supgan_model.options.recipe import Schedule


def learning_rate(base: float, schedule: Schedule, warmup_iter: int, step: int) -> float:
    """The rate that BasicSR's schedulers give step `step`, counted from 1."""
    if step < warmup_iter:
        return base * step / warmup_iter
    done = step - 1
    if schedule.type == "CosineAnnealingRestartLR":
        for period, weight in zip(schedule.periods, schedule.restart_weights, strict=True):
            if done <= period:
                return (
                    schedule.eta_min + weight * (base - schedule.eta_min) * (1 + math.cos(math.pi * done / period)) / 2
                )
            done -= period
        return schedule.eta_min
    restarts = zip(schedule.restarts, schedule.restart_weights, strict=True)
    start, weight = max((restart for restart in restarts if restart[0] <= done), default=(-1, 1.0))
    return base * weight * schedule.gamma ** sum(start < milestone <= done for milestone in schedule.milestones)


def ema_decay(limit: float, step: int) -> float:
    """It warms up: at a constant 0.999, 61% of the first weights would remain after 500 steps."""
    return min(limit, (1 + step) / (10 + step))
