"""The part of a link budget that depends on tilt, compiled."""

import math

import numpy as np
from numba import njit

MOST_TILT = 15
LEAST_SINR_DB, LEAST_RSRP_DBM = 3.0, -108.0
# Thermal noise over one 15 kHz subcarrier, with a noise figure of 9 dB.
NOISE_DBM = -174 + 10 * math.log10(15_000) + 9
# The columns of a report. An antenna that has no users reports the lowest SINR and RSRP.
TILT, USERS, SERVED, SINR, RSRP = range(5)
SINR_RANGE, RSRP_RANGE = (-10.0, 40.0), (-140.0, -44.0)
NOBODY = -1
_VERTICAL_BEAMWIDTH, _SIDE_LOBE = 6.2, 18.0
_NEPERS_PER_DB = math.log(10) / 10


@njit(cache=True)
def receive(
    levels: np.ndarray, elevations: np.ndarray, tilts: np.ndarray, absent: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each user's antenna (the strongest, or NOBODY), SINR in dB, RSRP in dBm, and whether those are enough.

    ``levels`` and ``elevations`` are those of ``propagation.links``.
    """
    n_antennas, n_users = levels.shape
    antennas, is_served = np.full(n_users, NOBODY), np.zeros(n_users, dtype=np.bool_)
    sinr, rsrp, powers = np.full(n_users, -np.inf), np.full(n_users, -np.inf), np.empty(n_antennas)
    for user in range(n_users):
        best, strongest = NOBODY, -np.inf
        for antenna in range(n_antennas):
            off_beam = (elevations[antenna // 3, user] - tilts[antenna]) * (1 / _VERTICAL_BEAMWIDTH)
            powers[antenna] = levels[antenna, user] - min(12 * off_beam * off_beam, _SIDE_LOBE)
            if not absent[antenna] and powers[antenna] > strongest:
                best, strongest = antenna, powers[antenna]
        if best != NOBODY:
            unwanted = 1.0  # in units of the noise
            for antenna in range(n_antennas):
                if antenna != best and not absent[antenna]:
                    unwanted += math.exp((powers[antenna] - NOISE_DBM) * _NEPERS_PER_DB)
            antennas[user], rsrp[user] = best, strongest
            sinr[user] = strongest - NOISE_DBM - math.log(unwanted) * (1 / _NEPERS_PER_DB)
            is_served[user] = sinr[user] >= LEAST_SINR_DB and strongest >= LEAST_RSRP_DBM
    return antennas, sinr, rsrp, is_served


@njit(cache=True)
def measure(
    levels: np.ndarray,
    elevations: np.ndarray,
    indoors: np.ndarray,
    scenes: np.ndarray,
    tilts: np.ndarray,
    absent: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's reports, (rows, antennas, 5), and the shares of all users served outdoors and indoors.

    ``scenes`` gives each row's index into the first three arrays.
    """
    n_rows, n_antennas = tilts.shape
    reports, served = np.zeros((n_rows, n_antennas, 5)), np.zeros((n_rows, 2))
    for row in range(n_rows):
        own, report = scenes[row], reports[row]
        antennas, sinr, rsrp, is_served = receive(levels[own], elevations[own], tilts[row], absent[row])
        for user, antenna in enumerate(antennas):
            if antenna != NOBODY:
                report[antenna, USERS] += 1
                report[antenna, SERVED] += is_served[user]
                report[antenna, SINR] += sinr[user]
                report[antenna, RSRP] += rsrp[user]
                served[row, int(indoors[own, user])] += is_served[user]
        for antenna in range(n_antennas):
            count = report[antenna, USERS]
            report[antenna, TILT] = tilts[row, antenna]
            report[antenna, SINR] = report[antenna, SINR] / count if count else SINR_RANGE[0]
            report[antenna, RSRP] = report[antenna, RSRP] / count if count else RSRP_RANGE[0]
        served[row, 0] /= len(antennas)
        served[row, 1] /= len(antennas)
    return reports, served
