"""The part of a link budget that does not depend on tilt. Metres, degrees, MHz and decibels."""

from __future__ import annotations

import math

import numpy as np

SECTOR_BEARINGS = np.array([0.0, 120.0, 240.0])
MAST_HEIGHT, HANDSET_HEIGHT, LEAST_DISTANCE = 32.0, 1.5, 35.0
WALL_LOSSES = (4.0, 15.0)
# 40 W spread over 50 resource blocks of 12 subcarriers.
ELEMENT_POWER_DBM = 10 * math.log10(40_000 / 600)
_PEAK_GAIN, _HORIZONTAL_BEAMWIDTH, _FRONT_TO_BACK = 18.0, 65.0, 30.0


def path_loss(distances: np.ndarray, frequency: float) -> np.ndarray:
    """Okumura-Hata's loss in a medium city, with COST-231's constants above 1,500 MHz; at least free space's."""
    log_f, log_d, log_mast = math.log10(frequency), np.log10(distances / 1000), math.log10(MAST_HEIGHT)
    constant = 69.55 + 26.16 * log_f if frequency <= 1500 else 46.3 + 33.9 * log_f
    handset = (1.1 * log_f - 0.7) * HANDSET_HEIGHT - (1.56 * log_f - 0.8)
    hata = constant - 13.82 * log_mast - handset + (44.9 - 6.55 * log_mast) * log_d
    return np.maximum(hata, 32.45 + 20 * log_f + 20 * log_d)


def links(
    places: np.ndarray, stations: np.ndarray, frequency: float, extra_loss: np.ndarray | float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Each antenna's RSRP at each place if it were tilted right at it, and the angles down from the masts.

    :param extra_loss: (stations, places); the sectors of a mast share their walls and shadows
    :return: (antennas, places) in dBm, and (stations, places)
    """
    x, y = places[:, 0] - stations[:, :1], places[:, 1] - stations[:, 1:]
    distances = np.maximum(np.sqrt(x * x + y * y), LEAST_DISTANCE)
    azimuths = np.abs(np.degrees(np.arctan2(y, x))[:, None] - SECTOR_BEARINGS[:, None])
    azimuths = np.minimum(azimuths, np.abs(360 - azimuths))
    gains = _PEAK_GAIN - np.minimum(12 * np.square(azimuths / _HORIZONTAL_BEAMWIDTH), _FRONT_TO_BACK)
    levels = ELEMENT_POWER_DBM + gains - (path_loss(distances, frequency) + extra_loss)[:, None]
    elevations = np.degrees(np.arctan((MAST_HEIGHT - HANDSET_HEIGHT) / distances))
    return levels.reshape(-1, len(places)).astype(np.float32), elevations.astype(np.float32)
