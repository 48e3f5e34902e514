import numpy as np
import pytest

pytest.importorskip("pettingzoo")

from benchmarks.decisions.connect_four import ConnectFour, Minimax

LINES = np.array(
    [
        [7 * (row + i * down) + column + i * right for i in range(4)]
        for row, column in np.ndindex(6, 7)
        for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
        if row + 3 * down < 6 and 0 <= column + 3 * right < 7
    ]
)


def positions(seed):
    """A game of random moves, before each step."""
    game, random = ConnectFour(), np.random.default_rng(seed)
    game.reset()
    for _ in game.agent_iter():
        observation, _, is_over, *_ = game.last()
        move = None if is_over else int(random.choice(np.flatnonzero(observation["action_mask"])))
        yield game, move
        game.step(move)


def test_it_is_pettingzoos_game():
    theirs = pytest.importorskip("pettingzoo.classic.connect_four.connect_four").raw_env()
    for seed in range(30):
        theirs.reset()
        for game, move in positions(seed):
            np.testing.assert_equal(game.last(), theirs.last())
            theirs.step(move)
        assert not theirs.agents


def plain_values(board, plies):
    """Minimax with no pruning, on a board that is 1 for the mover and −1 for the other."""
    values = np.full(7, -np.inf)
    for column in np.flatnonzero(board[0] == 0):
        after = board.copy()
        after[np.flatnonzero(board[:, column] == 0)[-1], column] = 1
        if (after.ravel()[LINES].sum(1) == 4).any():
            values[column] = plies
        else:
            is_last = plies == 1 or after.all()
            values[column] = 0 if is_last else -plain_values(-after, plies - 1).max()
    return values


def test_minimax_agrees_with_a_search_of_every_move():
    seen = set()
    for seed in range(3):
        boards = [game.last()[0]["observation"] for game, move in positions(seed) if move]
        for board in boards[-8::2]:
            wanted = plain_values(board[..., 0] - board[..., 1], 4)
            assert Minimax().values(board).tolist() == wanted.tolist()
            seen.update(wanted)
    assert seen >= {-3, 0, 4}


def test_minimax_breaks_ties_at_random():
    player, (game, _) = Minimax(plies=2), next(positions(0))
    assert {player(game.last()[0]) for _ in range(100)} == set(range(7))
