# Every target sets up .venv first; the machine needs only Python 3.11+ and make.
BIN := .venv/bin
UV := $(or $(shell command -v uv),.uv/bin/uv)
# Asked from /, since pyenv refuses to start here if it lacks the version in .python-version.
SYSTEM_PYTHON = $(shell cd / && python3 -c "import sys; print(sys.executable)")

.SILENT: .uv/bin/uv $(BIN)/python
.PHONY: probe test test-old-mujoco heads bench constraints

probe: .venv/.core
	$(BIN)/grpo-probe run $(ARGS)

test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p grpo_probe
	$(BIN)/lint-imports --no-logo
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadgroup $(ARGS)

# LIBERO and Meta-World need an older MuJoCo than the one that is pinned.
test-old-mujoco: | $(UV)
	$(UV) venv -q --clear .venv-old-mujoco
	$(UV) pip install -q -p .venv-old-mujoco -e ".[dev]" "mujoco==3.3.*" "lerobot[metaworld]"
	.venv-old-mujoco/bin/pytest -q -n 2 tests/sim tests/policies tests/oracles/test_oracles.py \
		tests/probe/rollout/test_runner.py

heads: .venv/.core
	$(BIN)/python -m grpo_probe.training.cloning --out runs/heads $(ARGS)

bench: .venv/.dev
	$(BIN)/python -m benchmarks $(ARGS)

constraints: | $(UV)
	$(UV) pip compile -q pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-annotate --no-header -o constraints.txt

.venv/.core: pyproject.toml constraints.txt | $(BIN)/python $(UV)
	$(UV) pip install -q --compile-bytecode -p $(BIN)/python -c constraints.txt -e .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python $(UV)
	$(UV) pip install -q --compile-bytecode -p $(BIN)/python -c constraints.txt -e ".[dev,lerobot,ray]"
	@touch $@ .venv/.core

$(BIN)/python: | $(UV)
	$(UV) venv -q .venv || $(UV) venv -q --python "$(SYSTEM_PYTHON)" .venv

.uv/bin/uv:
	echo "Installing uv into .uv"
	"$(SYSTEM_PYTHON)" -m venv .uv && .uv/bin/python -m pip install -q uv \
		|| "$(SYSTEM_PYTHON)" -m pip install -q --upgrade --target .uv uv
