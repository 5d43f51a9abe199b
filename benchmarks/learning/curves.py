"""Write the runs' curves as curves.csv and curves.svg, and print their summary. Needs matplotlib.

python -m benchmarks.learning.curves runs/learning --out docs/learning
"""

import argparse
from pathlib import Path
from statistics import geometric_mean

import pandas

from benchmarks.learning import records

COLOURS = {"verified": "#0072b2", "allclose": "#d55e00"}
PANELS = {
    "verified_rate": "Share of rollouts that are verified",
    "speedup": "Speed-up of the verified rollouts",
    "wrong_paid_so_far": "Wrong rollouts paid so far",
}
LAST_STEPS = 5


def rollout_table(folder):
    """A row for each rollout. `speedup` is by the latencies of `retime`, and only for a PASS."""
    rows = []
    for run in records.load(folder).values():
        if "baselines_us" not in run:
            raise SystemExit(f"The runs have no latencies; run `python -m benchmarks.learning.retime {folder}`.")
        for step, rollouts in enumerate(records.rollouts(run), 1):
            for kernel, pay in rollouts:
                latency = kernel.get("latency_us")
                speedup = run["baselines_us"][kernel["task"]] / latency if latency else None
                place = {"reward": run["reward"], "seed": run["seed"], "step": step}
                rows.append(place | kernel | {"pay": pay, "speedup": speedup})
    table = pandas.DataFrame(rows)
    table["wrong_paid"] = (table.pay > 0) & (table.verdict == "FAILED")
    return table


def _speedup(rollouts):
    """Tasks weigh alike, so that a shift in which task passes is not taken for speed."""
    by_task = rollouts.dropna(subset="speedup").groupby("task").speedup.agg(geometric_mean)
    return geometric_mean(by_task) if len(by_task) == rollouts.task.nunique() else None


def measures(rollouts):
    paid = rollouts[rollouts.pay > 0]
    return pandas.Series(
        {
            "verified_rate": (rollouts.verdict == "PASS").mean(),
            "speedup": _speedup(rollouts),
            "mean_pay": rollouts.pay.mean(),
            "paid": len(paid),
            "wrong_paid": paid.wrong_paid.sum(),
            "distinct_wrong_paid": paid.source[paid.wrong_paid].nunique(),
            "unknown_paid": (paid.verdict == "UNKNOWN").sum(),
        }
    )


def curves(table):
    steps = table.groupby(["reward", "seed", "step"]).apply(measures).reset_index()
    return steps.assign(wrong_paid_so_far=steps.groupby(["reward", "seed"]).wrong_paid.cumsum())


def draw(steps, path):
    from matplotlib import pyplot

    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "curves", "font.size": 9}
    figure, panels = pyplot.subplots(1, len(PANELS), figsize=(10, 3), layout="constrained")
    for panel, (column, title) in zip(panels, PANELS.items(), strict=True):
        for reward, colour in COLOURS.items():
            seeds = steps[steps.reward == reward].pivot(index="step", columns="seed", values=column)
            panel.plot(seeds, color=colour, alpha=0.3, linewidth=0.8)
            panel.plot(seeds.mean(axis=1), color=colour, linewidth=2, label=f"{reward} reward")
        panel.set(title=title, xlabel="GRPO step")
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylim(0, 1)
    panels[-1].legend(frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def summarise(table):
    runs = ["reward", "seed"]
    last = table[table.step > table.groupby(runs).step.transform("max") - LAST_STEPS]
    parts = {"First step": table[table.step == 1], f"Last {LAST_STEPS} steps": last, "All steps": table}
    for name, part in parts.items():
        print(name, *(part.groupby(by).apply(measures).round(3).to_string() for by in (runs, "reward")), sep="\n")
        passed = part.dropna(subset="speedup").groupby(["reward", "task"])
        print(passed.latency_us.agg(geometric_mean).round(1), end="\n\n")
    paid = table[table.pay > 0]
    print("Paid", paid.groupby(["reward", "kind"]).source.agg(["size", "nunique"]), sep="\n")
    print("Verified in the last steps", last[last.verdict == "PASS"].groupby(["reward", "origin"]).size(), sep="\n")
    print("Kinds in the last steps", last.groupby(["reward", "kind"]).size(), sep="\n")
    timed = paid.dropna(subset="speedup")
    print("Pay over the speed-up timed again", (timed.pay / timed.speedup).quantile([0, 0.05, 0.95, 1]), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    table = rollout_table(options.folder)
    options.out.mkdir(parents=True, exist_ok=True)
    steps = curves(table)
    steps.to_csv(options.out / "curves.csv", index=False, float_format="%.5g")
    draw(steps, options.out / "curves.svg")
    summarise(table)


if __name__ == "__main__":
    main()
