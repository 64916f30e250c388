import jax
import jax.numpy as jnp
import numpy as np
import pytest

from urbanshift_jax.nn import conv, winograd
from urbanshift_jax.nn.conv import Conv3x3, conv3x3


def by_definition(maps, kernel, gradient):
    """The result and both gradients, tap by tap in float64."""
    _, height, width, _ = maps.shape
    padded = np.pad(maps.astype(float), ((0, 0), (1, 1), (1, 1), (0, 0)))
    result, to_padded, to_kernel = 0, np.zeros_like(padded), np.zeros(kernel.shape)
    for row, column in np.ndindex(3, 3):
        tap = np.s_[:, row : row + height, column : column + width]
        result += padded[tap] @ kernel[row, column]
        to_padded[tap] += gradient @ kernel[row, column].T
        to_kernel[row, column] = np.tensordot(padded[tap], gradient, ((0, 1, 2), (0, 1, 2)))
    return result, to_padded[:, 1:-1, 1:-1], to_kernel


@pytest.mark.parametrize(
    ("shape", "features", "columns_of"),
    [
        ((2, 8, 12, 32), 40, []),  # Winograd, in whole tiles
        ((6, 21, 19, 48), 32, []),  # Winograd, ragged, in chunks
        ((1, 1, 1, 40), 40, []),
        ((3, 5, 7, 1), 6, [(3, 5, 7, 1)]),  # columns of the maps, both ways
        ((2, 6, 5, 5), 24, [(2, 6, 5, 5)]),  # columns of the maps, backwards only
        ((2, 6, 5, 24), 5, [(2, 6, 5, 5)]),  # columns of the gradient
        ((6, 23, 25, 40), 8, [(2, 23, 25, 8)]),  # columns of the gradient, in chunks
    ],
)
def test_every_path_gives_the_convolution_and_its_gradients(shape, features, columns_of, monkeypatch):
    monkeypatch.setattr(winograd, "_CACHED_VALUES", 60_000)
    columns, made = conv._columns, []
    monkeypatch.setattr(conv, "_columns", lambda maps: made.append(maps.shape) or columns(maps))
    random = np.random.default_rng(0)
    shapes = (shape, (3, 3, shape[-1], features), (*shape[:3], features))
    maps, kernel, gradient = (random.standard_normal(one, np.float32) for one in shapes)

    @jax.jit
    def run(maps, kernel, gradient):
        result, pull = jax.vjp(conv3x3, maps, kernel)
        return result, *pull(gradient)

    for found, expected in zip(run(maps, kernel, gradient), by_definition(maps, kernel, gradient), strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-5 * np.abs(expected).max())
    assert set(made) == set(columns_of)


def test_it_maps_over_kernels_and_keeps_bfloat16():
    maps = jax.random.normal(jax.random.key(0), (2, 9, 9, 32))
    layer = Conv3x3(32, jnp.bfloat16)
    members = jax.jit(jax.vmap(layer.init, (0, None)))(jax.random.split(jax.random.key(1)), maps)
    found = jax.jit(jax.vmap(layer.apply, (0, None)))(members, maps)
    expected, *_ = by_definition(
        np.asarray(maps), np.asarray(members["params"]["kernel"][1]), np.zeros(found.shape[1:])
    )
    assert found.dtype == jnp.bfloat16
    np.testing.assert_allclose(found[1].astype(float), expected, atol=0.05)
