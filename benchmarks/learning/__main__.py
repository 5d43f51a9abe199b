"""Train a small policy with the verified reward and, from the same warm start, with an `allclose` reward.

    python -m benchmarks.learning --seeds 0 1 2 --out learning-runs

Needs an H100 or H200. Each run is saved as it ends, for `benchmarks.learning.curves` and `benchmarks.learning.audit`.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path


def parser():
    result = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    result.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    result.add_argument("--out", type=Path, required=True)
    result.add_argument("--warm-start-steps", type=int, default=300)
    result.add_argument("--steps", type=int, default=30)
    result.add_argument("--group", type=int, default=32, help="rollouts of each task in a step")
    result.add_argument("--learning-rate", type=float, default=2e-4)
    result.add_argument("--workers", type=int, default=4)
    result.set_defaults(cpu=False)
    return result


def main(options, scratch):
    # Imported here, since each process of the allclose reward imports this module again.
    from benchmarks.learning.allclose import AllcloseReward

    allclose = AllcloseReward(options.workers)

    import joblib
    import torch

    import tfe_trl as tfe
    from benchmarks.learning import runs

    os.environ["TFE_PROJECT"] = str(scratch)
    rewards = {"verified": tfe.KernelReward(perf="gpu", score="speedup"), "allclose": allclose}
    options.out.mkdir(parents=True, exist_ok=True)
    for seed in options.seeds:
        runs.warm_start(scratch / "policy", seed, options)
        for name, reward in rewards.items():
            start = time.monotonic()
            with joblib.parallel_config(n_jobs=options.workers):
                steps = runs.grpo(scratch / "policy", reward, seed, options)
                run = runs.record(steps, seed, allclose.refused if reward is allclose else ())
            run |= {"reward": name, "seed": seed, "card": torch.cuda.get_device_name()}
            (options.out / f"{name}-{seed}.json").write_text(json.dumps(run))
            print(f"{name}, seed {seed}: {len(run['kernels'])} kernels in {time.monotonic() - start:.0f} s", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="tfe-learning-") as folder:
        main(parser().parse_args(), Path(folder))
