import random
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import scipy.stats

from tfagents_lite.ops import Random
from tfagents_lite.programs.internals import seeded_keras
from tfagents_lite.system import seeding


def test_the_hash_gives_splitmix64s_published_outputs_for_seed_0():
    states = np.arange(1, 4, dtype=np.uint64) * seeding.POSITION_STRIDE
    found = seeding.scramble(states, np.bitwise_xor, np.right_shift)
    # The last step only changes the low 33 bits, which no draw uses.
    published = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]
    assert [int(x) >> 33 for x in found] == [x >> 33 for x in published]


def test_neighbouring_seeds_share_no_stream():
    paths = [(stream, copy) for stream in seeding.Stream for copy in range(16)]
    derived = [seeding.derive(seed, *path) for seed in range(4) for path in paths]
    assert len(set(derived)) == len(derived)
    assert all(0 <= value < 2**63 for value in derived)


def test_a_copys_noise_does_not_depend_on_who_holds_it():
    whole = seeding.HostNoise(7, 5, range(6), 3)(10)
    np.testing.assert_array_equal(seeding.HostNoise(7, 5, range(2, 5), 3)(10), whole[:, 2:5])


def test_the_host_draws_what_tensorflow_draws():
    host = seeding.HostNoise(7, 3, range(4), 2)(2**40)
    np.testing.assert_array_equal(host, [Random(7, 2**40 + t).uniform([4, 2]) for t in range(3)])


def test_host_noise_is_uniform_and_never_0_or_1():
    values = seeding.HostNoise(0, 100, range(100), 10)(0).ravel()
    assert 0 < values.min() < values.max() < 1
    assert scipy.stats.kstest(values, "uniform").pvalue > 1e-4


def test_pythons_generator_is_put_back_also_after_an_error():
    before = random.getstate()
    with pytest.raises(KeyError), seeded_keras(1):
        assert random.random() == random.Random(1).random()
        raise KeyError
    assert random.getstate() == before


def test_keras_seeds_are_untouched_by_other_threads():
    def seeds(seed):
        with seeded_keras(seed):
            first = keras.initializers.Orthogonal().seed
            with ThreadPoolExecutor() as other:
                other.submit(keras.initializers.Orthogonal).result()
            return [first, keras.initializers.Orthogonal().seed]

    plain = [[g.randint(1, 10**9), g.randint(1, 10**9)] for g in map(random.Random, range(8))]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(seeds, range(8))) == plain
