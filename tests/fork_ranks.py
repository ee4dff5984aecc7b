"""`fork_ranks.py RANKS MODULES SCRIPT ARGUMENT...` runs a script on ranks that see torchrun's variables.

The comma-separated modules are imported once, before the ranks are forked, which saves seconds on each. Unlike
torchrun, this ends no rank when another fails. The last line of its output lists their exit statuses.
"""

import gc
import importlib
import os
import runpy
import sys

ranks, modules, *sys.argv = sys.argv[1:]
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.update(WORLD_SIZE=ranks, MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")
gc.disable()
for module in modules.split(","):
    importlib.import_module(module)
gc.freeze()
gc.enable()

children = []
for rank in range(int(ranks)):
    children.append(os.fork())
    if not children[-1]:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
        runpy.run_path(sys.argv[0], run_name="__main__")
        sys.exit()
statuses = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]
print(statuses)
sys.exit(any(statuses))
