_default:
    @just --list

# Let robosuite play the robot and judge; try `just robosuite --task Lift --seeds 1`
[positional-arguments]
robosuite *options:
    test -d .venv-robosuite || uv venv --python 3.11 .venv-robosuite
    uv pip install --quiet --python .venv-robosuite robosuite==1.5.2 mujoco==3.3.7 msgpack "websockets>=17,<18"
    MUJOCO_GL="${MUJOCO_GL:-egl}" PYTHONPATH=. .venv-robosuite/bin/python examples/robosuite/run.py "$@"

# Test the LeRobot driver on the real lerobot; `model` is the SO-101's MJCF, if not from mujoco-menagerie
lerobot model="" env=".venv-lerobot":
    test -d "{{env}}" || uv venv --python 3.12 "{{env}}"
    uv pip install --quiet --python "{{env}}/bin/python" "lerobot[feetech,intelrealsense]==0.7.1" msgpack "websockets>=17,<18" pytest
    dworld serve --robot so101 {{ if model == "" { "" } else { "--robot-model " + quote(model) } }} --describe "{{env}}/so101.json"
    DWORLD_DESCRIPTION="{{env}}/so101.json" PYTHONPATH=.:tests/so_arm "{{env}}/bin/python" -m pytest --noconftest tests/so_arm/check_lerobot.py
