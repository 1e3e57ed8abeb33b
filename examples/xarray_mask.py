"""Two water masses around an island: variables as features, a mask, area weights, and labels with coordinates."""

import numpy as np
import xarray as xr

import daskem


def main(n_latitudes=300):
    rng = np.random.default_rng(0)
    ocean = xr.Dataset(coords={"lat": np.linspace(-60, 0, n_latitudes), "lon": np.linspace(0, 120, 2 * n_latitudes)})
    is_warm = ocean.lat > -30 + 6 * np.sin(ocean.lon / 10)
    ocean["temp"] = 6 + 12 * is_warm + rng.normal(0, 2, is_warm.shape)
    ocean["salt"] = 34 + 1.5 * is_warm + rng.normal(0, 0.3, is_warm.shape)
    ocean["is_sea"] = np.hypot(ocean.lat + 25, ocean.lon - 70) > 12
    ocean["area"] = np.cos(np.radians(ocean.lat))

    rows = daskem.open(ocean, variables=["temp", "salt"], mask="is_sea", weights="area")
    model = daskem.GaussianMixture(2, random_state=0).fit(rows)
    print(model)
    print(model.classify(rows))  # the island has the label -1
    daskem.plot.save(daskem.plot.label_map(model, rows), "water_masses.png")
    return model


if __name__ == "__main__":
    main()
