"""NUTS on the warps, the gains, the template and three scales, with the offsets integrated out.

The sampler's z holds the scales, the template and then each curve's effects, all whitened by the
Laplace approximation. A curve's whitening follows the scale of the warps, so there is no funnel
when the warps are near the identity. This is a change of variables, and leaves NUTS exact.
"""

from typing import Any, ClassVar

import numpy as np

from bayesfda.arrays import Array
from bayesfda.native import Packet
from bayesfda.runtime import chunks
from bayesfda.toolbox.registration import kernels
from bayesfda.toolbox.registration.draws import NormalEffects, SampledEffects, anchor
from bayesfda.toolbox.registration.mode import State
from bayesfda.toolbox.registration.model import FIRST_SPREAD


class Density:
    tune: ClassVar[int] = 100
    target_accept: ClassVar[float] = 0.8

    def __init__(self, mode: State, normal: NormalEffects) -> None:
        model, readings, self.normal = mode.model, mode.readings, normal
        warps, curved = model.warps, model.curved
        self.size = kernels.HYPERS + normal.theta.size + normal.centres.size

        # Directions in which a curve's posterior precision and its warp's prior are both diagonal.
        scaled = normal.roots[:, :warps] * np.sqrt(mode.precisions[:warps, None])
        shares, turns = np.linalg.eigh(scaled.swapaxes(1, 2) @ scaled)
        self.shares, self.roots = shares.clip(0, 1), normal.roots @ turns
        self.centres = np.linalg.solve(self.roots, normal.centres[:, :, None])[:, :, 0]
        self.couplings = np.linalg.solve(self.roots, normal.couplings)

        sds = np.exp(mode.log_variances[curved:] / 2)
        sizes, turns = np.linalg.eigh(
            mode.products[0][:, curved:-1, curved:-1] * np.outer(sds, sds)
        )
        offset_maps = ((model.offset_map * sds) @ turns).swapaxes(1, 2)

        spreads = [
            0.5 / np.sqrt(mode.variance_precision[part, part].sum())
            for part in (slice(curved, None), slice(warps))
        ]
        noise = [np.log(mode.noise) / 2, np.sqrt(0.5 / mode.residual_df)]
        self.hyper = np.column_stack([noise, [np.zeros(2), spreads]])
        offsets_prior, warps_prior = (model.hyperprior[0] - mode.log_variances)[[curved, 0]] / 2
        shortfall = max(min(mode.least_noise, mode.noise) - mode.white_noise, 0.0)
        root = normal.theta_root

        self.packet = Packet(kernels.SLOTS)
        self.table = self.packet.table
        self.packet.put(kernels.STARTS, readings.starts, np.int64)
        for slot, values in {
            kernels.TIMES: readings.u,
            kernels.VALUES: readings.y,
            kernels.WEIGHTS: readings.weights,
            kernels.BENDS: model.bends,
            kernels.SHARES: model.shares,
            kernels.GAIN_MAP: model.gain_map,
            kernels.THETA: normal.theta,
            kernels.THETA_ROOT: root,
            kernels.THETA_SLOPE: root.T @ mode.theta_prior @ normal.theta,
            kernels.THETA_PRECISION: root.T @ (mode.theta_prior + anchor(mode)) @ root,
            kernels.ROOTS: np.concatenate(self.roots),
            kernels.CENTRES: self.centres,
            kernels.COUPLINGS: np.concatenate(self.couplings),
            kernels.PRIOR_SHARES: self.shares,
            kernels.PRECISIONS: mode.precisions[:curved],
            kernels.OFFSET_MAPS: np.concatenate(offset_maps),
            kernels.OFFSET_SIZES: sizes.clip(0),
            kernels.HYPER: self.hyper,
            kernels.HYPER_PRIOR: [
                [np.log(0.2), offsets_prior, warps_prior],
                [FIRST_SPREAD / 2] * 3,
            ],
            kernels.EXTRA: [shortfall * mode.residual_df],  # added to the squared residuals
        }.items():
            self.packet.put(slot, values)

    @property
    def c_function(self) -> Any:
        return kernels.c_function()

    def unpack(self, points: Array) -> tuple[SampledEffects, Array]:
        """The draws, and those of the noise sd and of the factors on the two prior sds."""
        normal = self.normal
        hyper, shared, own = np.split(points, np.cumsum([kernels.HYPERS, normal.theta.size]), 1)
        scales = np.exp(self.hyper[0] + self.hyper[1] * hyper)
        z = own.reshape(len(points), *self.centres.shape).swapaxes(0, 1)
        effects = np.empty(z.shape, np.float32)
        for rows in chunks(len(z), 16):
            variances = 1 / (1 + (scales[:, 2:] ** -2 - 1) * self.shares[rows, None])
            means = self.centres[rows, None] - shared @ self.couplings[rows].swapaxes(1, 2)
            whitened = variances * means + np.sqrt(variances) * z[rows]
            effects[rows] = whitened @ self.roots[rows].swapaxes(1, 2)
        return SampledEffects(normal.theta + shared @ normal.theta_root.T, effects), scales
