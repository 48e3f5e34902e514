# Each target installs what it needs into a virtual environment of its own.
PYTHON ?= python3
TRAIN ?= --agent=A2C --env=CartPole-v1 --seed=0
BENCHMARK ?= speed
LOWEST ?= .venv-lowest
PYTEST = -n 2 --dist loadfile --confcutdir=tests
# Gymnasium-Robotics 1.4 fails on later releases of MuJoCo.
TASKS = ale-py 'gymnasium[box2d,mujoco]' minatar minigrid 'mujoco<3.4' opencv-python-headless pettingzoo
PEERS = absl-py stable-baselines3 sbx-rl rejax==0.1.3 gymnax==0.0.9

# Without cached bytecode, every import of TensorFlow takes three times as long.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install train test test-all test-lowest lint docs benchmark results clean

install: .venv/installed

train: .venv/installed
	.venv/bin/tfagents-lite train $(TRAIN)

test: lint
	.venv-dev/bin/pytest $(PYTEST) --quick

test-all: lint
	.venv-dev/bin/pytest $(PYTEST)

test-lowest: $(LOWEST)/installed
	$(LOWEST)/bin/pytest $(PYTEST)

lint: .venv-dev/installed
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy
	.venv-dev/bin/lint-imports

docs: .venv-docs/installed
	.venv-docs/bin/mkdocs build

benchmark: .venv-benchmark/installed .venv-peers/installed
	.venv-benchmark/bin/python -m benchmarks $(BENCHMARK)

results:
	$(MAKE) benchmark BENCHMARK=

clean:
	rm -rf site .venv .venv-dev .venv-docs .venv-lowest .venv-benchmark .venv-peers

.venv/installed: PACKAGES = -e '.[plot,tensorboard]'
.venv-dev/installed: PACKAGES = -e '.[dev]'
.venv-docs/installed: PACKAGES = 'mkdocs>=1.6,<2'
.venv-benchmark/installed: PACKAGES = -e '.[plot,tensorboard,estimate,tune]' $(TASKS) gymnasium-robotics popgym bsuite
.venv-peers/installed: PACKAGES = $(PEERS) $(TASKS)

# uv installs several times faster, but only pip knows an index that is set in pip.conf.
%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet uv
	$*/bin/uv pip install --quiet --python $* $(PACKAGES) || $*/bin/pip install --quiet $(PACKAGES)
	touch $@

# The oldest release of each dependency that pyproject.toml allows, and then the tools for testing.
$(LOWEST)/installed: pyproject.toml
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct -e '.[notebooks,ray,tune]'
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) -e '.[dev]'
	touch $@
