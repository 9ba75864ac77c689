"""Noisy video features for real annotations, and the thresholding that they must defeat.

A video is a series of shots, each with a random look. An action replaces the look with that of its
class. A faint pattern is added during actions and subtracted outside them, so that neither the
mean nor the length of a step's features tells which it is. The noise is 13 times as strong.
"""

import zlib

import numpy as np
from scipy.ndimage import uniform_filter1d

STEPS, CHANNELS = 100, 400
LOOK, FAINT = 0.3, 0.075
PATTERN = np.random.default_rng(0).permutation(np.resize([1.0, -1.0], CHANNELS))


def keyed(name):
    return np.random.default_rng(zlib.crc32(name.encode()))


def generate(name, video):
    random = keyed(name)
    shots = np.cumsum(random.random(STEPS) < 0.05)
    looks, signs = random.normal(size=(shots[-1] + 1, CHANNELS))[shots], -np.ones(STEPS)
    times = (np.arange(STEPS) + 0.5) / STEPS * video["duration_second"]
    for action in video["annotations"]:
        during = (action["segment"][0] <= times) & (times < action["segment"][1])
        looks[during], signs[during] = keyed(action["label"]).normal(size=CHANNELS), 1
    noise = random.normal(size=(STEPS, CHANNELS))
    return (LOOK * looks + FAINT * np.outer(signs, PATTERN) + noise).astype(np.float16)


SIGNALS = {
    "mean": lambda features: features.mean(1),
    "length": lambda features: np.linalg.norm(features, axis=1),
    "one channel": lambda features: features[:, 0] * PATTERN[0],
    "distance from the mean": lambda features: np.linalg.norm(features - features.mean(0), axis=1),
}


def threshold(signal, duration):
    """The runs above many levels of the signal, smoothed in several ways. The longest 100 count."""
    runs = set()
    for width in 1, 5, 15:
        smooth = uniform_filter1d(signal, width)
        for level in np.linspace(smooth.min(), smooth.max(), 20, endpoint=False):
            edges = np.flatnonzero(np.diff(smooth >= level, prepend=False, append=False))
            runs |= {tuple(run) for run in edges.reshape(-1, 2).tolist()}
    longest = sorted(runs, key=lambda run: run[0] - run[1])[:100]
    return [
        {"segment": [a / STEPS * duration, b / STEPS * duration], "score": b - a}
        for a, b in longest
    ]
