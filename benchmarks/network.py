"""Two ranks on three links: every method's time to a loss, and the planner beside a sweep.

    sudo python benchmarks/network.py [memory] [veth] [delayed]

The two hosts are network namespaces joined by veth. The delayed link adds 1 ms each way with wirefilter, and needs
Debian's vde-switch and vde-wirefilter. Nothing leaves the namespaces that this script makes.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from dataclasses import replace

import numpy as np
from common import BIN, OVER_TCP, describe_machine, heading, in_own_network, row, timed_on_ranks
from workloads import clicks, narrow, wide

import gramstep as gs
from gramstep.cli.machines import machine_of
from gramstep.comm.launch import mpi_world
from gramstep.core.precision import PRESETS
from gramstep.core.settings import SGD_NAMES
from gramstep.fitting.sgd.costs import Layout, Shape
from gramstep.simulation.costs import set_up_seconds, sgd_cost

GAP, BATCH = 2e-3, 4  # a tighter gap lies within SGD's noise
HOSTS = """
mount -t tmpfs none /run
for host in 1 2; do
  ip netns add host$host
  ip link add wire$host type veth peer name eth0 netns host$host
  ip -n host$host address add 192.0.2.$host/24 dev eth0
  ip -n host$host link set eth0 up; ip -n host$host link set lo up
  ip link add bridge$host type bridge; ip link set bridge$host up
  ip link set wire$host master bridge$([ $1 = delayed ] && echo $host || echo 1) up
  [ $1 = veth ] || { ip tuntap add tap$host mode tap; ip link set tap$host master bridge$host up; }
done
if [ $1 = delayed ]; then
  mkfifo $2/console; exec 3<> $2/console
  vde_switch --hub --tap tap1 --sock $2/switch <&3 > /dev/null 2>&1 & relays=$!
  sleep 1
  wirefilter -v $2/switch:tap://tap2 -d 1 <&3 > /dev/null 2>&1 & trap "kill $relays $!" EXIT
  sleep 1
fi
link=$1; launcher=$3; shift 3
$launcher -bind-to core -n 1 ip netns exec host1 "$@" $link : -n 1 ip netns exec host2 "$@" $link
"""


def say(comm, write, *arguments):
    if comm.rank == 0:
        write(*arguments)


def time_to_loss(comm, link, works):
    say(comm, heading, f"{link}: seconds to a gap of {GAP:g}", "workload", *SGD_NAMES, "admm", "auto", "sgd / ca-sgd")
    for name, work in works.items():
        target = (1 + GAP) * work.model().fit(work.X, work.y).result_.objective
        by_epochs = [gs.SGD(BATCH, epochs=epochs) for epochs in (2, 3, 5, 8, 12, 20, 30, 50)]
        while len(by_epochs) > 1 and work.model(solver=by_epochs[0]).fit(work.X, work.y).result_.objective > target:
            by_epochs.pop(0)
        seconds = {}
        for method in (*SGD_NAMES, "admm", "auto"):
            for solver in [as_method(method, sgd) for sgd in by_epochs] if method in SGD_NAMES else [method]:
                model = work.model(solver=solver, tol=GAP)
                taken = timed_on_ranks(comm, model, work.X, work.y)
                if model.result_.objective <= target:
                    seconds[method] = min(taken, timed_on_ranks(comm, model, work.X, work.y)) if taken < 2 else taken
                    break
        cells = [seconds.get(method, "not reached") for method in (*SGD_NAMES, "admm", "auto")]
        say(comm, row, name, *cells, f"{seconds.get('sgd', np.nan) / seconds.get('ca-sgd', np.nan):.0f}x")


def as_method(method, sgd):
    settings = {
        "sgd": {"grid": (1, 2), "s": 1},
        "ca-sgd": {"grid": (1, 2)},
        "fedavg": {"grid": (2, 1)},
        "ma-sgd": {"grid": (2, 1), "tau": 16},
        "ga-sgd": {"grid": (2, 1), "tau": 1},
    }
    return replace(sgd, **settings.get(method, {}))


def planner(comm, link, works):
    columns = "its pick", "seconds", "predicted", "best of the sweep", "seconds", "pick / best"
    say(comm, heading, f"{link}: the planner, at 10 epochs and batch 8", "workload", "grids", *columns)
    machine = machine_of(None, mpi_world(), 2)[0]
    for name, work in works.items():
        sparse = not isinstance(work.X, np.ndarray)
        counts = work.X.getnnz(axis=0) if sparse else np.full(work.X.shape[1], len(work.y))

        def run(work=work, **settings):
            model = work.model(solver=gs.SGD(8, **settings), precision="fp32")
            return timed_on_ranks(comm, model, work.X, work.y), model.result_.plan

        picks = {"1 x 2": run(grid=(1, 2))[1], "any": run()[1]}
        sweep = {((1, 2), s, None) for s in (4, 8, 16, 32, 64, 128)[2 * (link == "delayed") :]}
        sweep |= {((2, 1), 1, tau) for tau in (32, 64, 128, 256, 512) if 64 * tau <= len(work.y)}
        times = dict.fromkeys(sorted(sweep | set(map(setting_of, picks.values()))), np.inf)
        for _ in range(1 if link == "delayed" else 4):
            for grid, s, tau in times:
                times[grid, s, tau] = min(times[grid, s, tau], run(grid=grid, s=s, tau=tau or "auto")[0])
        for grids, plan in picks.items():
            pick, best = (
                setting_of(plan),
                min((one for one in times if grids == "any" or one[0] == (1, 2)), key=times.get),
            )
            layout = Layout(*plan.grid, 8, plan.s, plan.tau or 1, plan.gram_memory)
            shape, precision = Shape.of(len(work.y), counts, 1, sparse), PRESETS["fp32"]
            predicted = sgd_cost(machine, shape, layout, 10, precision).seconds
            predicted += set_up_seconds(machine, shape, 2, precision)
            ratio = f"{times[pick] / times[best]:.2f}"
            say(comm, row, name, grids, label(*pick), times[pick], predicted, label(*best), times[best], ratio)


def setting_of(plan):
    return plan.grid, plan.s, plan.tau


def label(grid, s, tau):
    return f"s={s}" if grid[0] == 1 else f"tau={tau}"


def on_each_rank(link):
    from mpi4py import MPI

    warnings.simplefilter("error")
    comm, works = MPI.COMM_WORLD, {"narrow": narrow(8192), "clicks": clicks(8192, bits=14)}
    machine = machine_of(None, mpi_world(), 2)[0]
    say(
        comm,
        print,
        f"\n{link}: an AllReduce takes {machine.latency * 1e6:.0f} us, at {machine.bandwidth / 1e6:.0f} MB/s",
    )
    for work in works.values():
        for solver in ("auto", "sgd", "ca-sgd", "fedavg"):
            timed_on_ranks(comm, work.every(64).model(solver=solver), work.X[::64], work.y[::64])
    time_to_loss(comm, link, works)
    rows = 8192 if link == "delayed" else 32_768
    planner(comm, link, {"narrow": narrow(rows), "clicks": clicks(rows, bits=14), "wide": wide(rows // 4)})


def main(script, on_each_rank, links):
    """Start two ranks of this script on each link; or, as one of them, do its part."""
    if "PMI_RANK" in os.environ:
        on_each_rank(sys.argv[1])
        return
    describe_machine("mpich", "mpi4py")
    for link in links or ("memory", "veth", "delayed"):
        if link == "memory":
            subprocess.run([BIN / "mpiexec", "-bind-to", "core", "-n", "2", sys.executable, script, link], check=True)
            continue
        if link == "delayed" and not (shutil.which("vde_switch") and shutil.which("wirefilter") and os.geteuid() == 0):
            print("\nThe delayed link is left out: it needs root, vde_switch and wirefilter.")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            environment = os.environ | OVER_TCP | {"FI_TCP_IFACE": "eth0"}
            in_own_network(HOSTS, link, scratch, BIN / "mpiexec", sys.executable, script, env=environment)


if __name__ == "__main__":
    main(__file__, on_each_rank, sys.argv[1:])
