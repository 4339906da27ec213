"""Fits an epidemic's rates with scipy.optimize, whose objective integrates it step by step."""

import numpy as np
from scipy.optimize import minimize

DAYS, STEPS_IN_A_DAY = 120, 400


def infected(beta, gamma):
    s, i, dt = 0.999, 0.001, 1 / STEPS_IN_A_DAY
    curve = np.empty(DAYS)
    for day in range(DAYS):
        for _ in range(STEPS_IN_A_DAY):
            new = beta * s * i * dt
            s, i = s - new, i + new - gamma * i * dt
        curve[day] = i
    return curve


observed = infected(0.3, 0.1) + np.random.default_rng(0).normal(0, 0.003, DAYS)


def misfit(rates):
    return np.sum((infected(float(rates[0]), float(rates[1])) - observed) ** 2)


fits = [
    minimize(misfit, [beta, 0.2], method="Nelder-Mead", tol=1e-9)
    for beta in (0.25, 0.4, 0.6, 0.8, 1.0)
]
print(min(fits, key=lambda fit: fit.fun).x.round(5))
