#!/bin/sh
# Success of the built-in agents on the shipped profiles, over seeds 4000 to 4019.
# Usage: benchmarks/robots.sh MODELS OUT, where MODELS holds aloha/, franka_emika_panda/ and so101/.
set -eu
models=$1 out=$2
stack="stack the red block on the green block" bowl="put the blue block in the bowl"

bench() {
    name=$1 scene=$2 task=$3 seeds=$4
    shift 4
    dworld bench --condition default --out "$out/$name-$scene" --scene "$scene" --task "$task" --seeds "$seeds" "$@"
}

set -- --robot aloha --robot-model "$models/aloha/aloha.xml"
bench aloha toaster "toast bread" 4000-4019 "$@"
bench aloha blocks "$stack" 4000-4019 "$@"
set -- --robot panda --robot-model "$models/franka_emika_panda/panda.xml"
bench panda blocks "$stack" 4000-4019 "$@"
bench panda bowl "$bowl" 4000-4019 "$@"

# Five flawed arms, each calibrated once and then given four scenes.
python "$(dirname "$0")/calibration.py" --robot-model "$models/so101/so101_new_calib.xml" --seeds 4000 4005 --out "$out"
for arm in 0 1 2 3 4; do
    bench "so101-$arm" bowl "$bowl" "$((4000 + 4 * arm))-$((4003 + 4 * arm))" --robot "$out/so101-400$arm.json"
done
