"""Update rules in PyTorch, for the optimizers that `torch.optim` lacks or cannot run on a table's rows.

A rule changes the weights `w` and its state in place. `t` counts steps from 1.
"""

import math

import torch

RATE, EPSILON = 0.01, 1e-10


def _row_mean_square(g):
    return g.square().mean(1, keepdim=True)


def momentum(w, g, t, m):
    m.mul_(0.9).add_(g, alpha=RATE)
    w.sub_(m, alpha=0.9).sub_(g, alpha=RATE)


def adagrad(w, g, t, h):
    w.addcdiv_(g, h.addcmul_(g, g).sqrt().add_(EPSILON), value=-RATE)


def row_wise_adagrad(w, g, t, h):
    w.addcdiv_(g, h.add_(_row_mean_square(g)).sqrt().add_(EPSILON), value=-RATE)


def with_max_norm(w, g, t, h):
    row_wise_adagrad(w, g, t, h)
    w.renorm_(2, 0, 1.0)


def with_norm_clipping(w, g, t, h):
    row_wise_adagrad(w, g.mul_((0.1 / g.norm()).clamp_(max=1)), t, h)


def with_value_clipping(w, g, t, h):
    row_wise_adagrad(w, g.clamp_(-1, 1), t, h)


def _adam_step(w, m, v, t, factor=1.0):
    w.addcdiv_(m, v.sqrt().add_(EPSILON), value=-RATE * factor * math.sqrt(1 - 0.999**t) / (1 - 0.9**t))


def adam(w, g, t, m, v):
    _adam_step(w, m.lerp_(g, 0.1), v.mul_(0.999).addcmul_(g, g, value=0.001), t)


def adamw(w, g, t, m, v):
    adam(w.mul_(1 - RATE * 0.05), g, t, m, v)


def row_wise_adam(w, g, t, m, v):
    _adam_step(w, m.lerp_(g, 0.1), v.lerp_(_row_mean_square(g), 0.001), t)


def radam(w, g, t, m, v):
    m.lerp_(g, 0.1), v.mul_(0.999).addcmul_(g, g, value=0.001)
    limit = 2 / 0.001 - 1
    length = limit - 2 * t * 0.999**t / (1 - 0.999**t)
    if length < 5:
        w.sub_(m, alpha=RATE / (1 - 0.9**t))
    else:
        ratio = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
        _adam_step(w, m, v, t, math.sqrt(ratio))


def smart_decay_adam(w, g, t, m, v, last_seen):
    gap = t - last_seen
    last_seen.fill_(t)
    kept = 0.9**gap
    missed = m * ((0.9 - kept) / 0.1)
    m.mul_(kept).add_(g, alpha=0.1), v.mul_(0.999**gap).addcmul_(g, g, value=0.001)
    w.addcdiv_(missed.add_(m), v.sqrt().add_(EPSILON), value=-RATE)


def decay_adagrad(w, g, t, m, h):
    w.addcdiv_(m.lerp_(g, 0.1), h.addcmul_(g, g).sqrt().add_(EPSILON), value=-RATE / (1 - 0.9 ** (t + 1)))


def adadelta(w, g, t, h, q):
    h.mul_(0.95).addcmul_(g, g, value=0.05)
    move = (q + 1e-4).div_(h + 1e-4).sqrt_().mul_(g)
    q.mul_(0.95).addcmul_(move, move, value=0.05)
    w.sub_(move, alpha=RATE)


def rms_prop(w, g, t, h, m):
    h.mul_(0.9).addcmul_(g, g, value=0.1)
    w.sub_(m.mul_(0.5).addcdiv_(g, h.sqrt().add_(EPSILON), value=RATE))


def _ftrl_divisor(w, g, n, z):
    before, after = n.sqrt(), n.addcmul_(g, g).sqrt()
    z.add_(g).addcmul_(before.sub_(after), w, value=1 / RATE)
    return after.add_(1e-4).div_(-RATE)


def ftrl(w, g, t, n, z):
    divisor = _ftrl_divisor(w, g, n, z)
    torch.div(torch.nn.functional.softshrink(z, 1e-3), divisor, out=w)


def group_ftrl(w, g, t, n, z):
    divisor = _ftrl_divisor(w, g, n, z)
    share = (1 - 1e-3 * math.sqrt(len(z)) * z.square().sum(0).rsqrt_()).clamp_(min=0)
    torch.div(z * share, divisor, out=w)


def _squared_norm(x):
    return torch.dot(x.view(-1), x.view(-1)).item()


def lars(w, g, t):
    w.sub_(g, alpha=RATE / (math.sqrt(_squared_norm(g) / _squared_norm(w)) + 0.5))


class Storm:
    total = 0.01

    def __call__(self, w, g, t, m):
        self.total += _squared_norm(g)
        rate = (0.1 + self.total) ** (-1 / 3)
        w.sub_(m.lerp_(g, 10 * rate * rate), alpha=rate)


class Wngrad:
    moment = 100.0

    def __call__(self, w, g, t):
        w.sub_(g, alpha=1 / self.moment)
        self.moment += _squared_norm(g) / self.moment


class YellowFin:
    def __init__(self):
        self.rate, self.momentum, self.window, self.means, self.distance = RATE, 0.0, [], [0.0] * 4, 0.0

    def __call__(self, w, g, t, m, mean):
        w.sub_(m.mul_(self.momentum).add_(g, alpha=self.rate))
        square, bias = max(_squared_norm(g), 1e-6), 1 - 0.999**t
        self.window = [*self.window[-19:], math.log(square)]
        news = math.sqrt(square), square, min(self.window), max(self.window)
        self.means = [old + 0.001 * (new - old) for old, new in zip(self.means, news)]
        norm, square, least, greatest = (x / bias for x in self.means)
        self.distance += 0.001 * (norm / square - self.distance)
        variance = max(square - _squared_norm(mean.lerp_(g, 0.001)) / bias**2, 1e-6)
        if t > 1:
            low, spread = math.exp(least), math.exp((greatest - least) / 2)
            p = (self.distance / bias * low) ** 2 / (2 * variance)
            y = -(((math.sqrt(p * p + 4 * p**3 / 27) + p) / 2) ** (1 / 3))
            root = max(y - p / (3 * y) + 1, (spread - 1) / (spread + 1))
            self.momentum += 0.001 * (root**2 - self.momentum)
            self.rate += 0.001 * ((1 - root) ** 2 / low - self.rate)
