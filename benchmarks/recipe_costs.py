"""Each small recipe's time and memory, from a few steps, beside `headway preview`'s estimate.

python benchmarks/recipe_costs.py        # needs data/books, data/p4g and data/esconv
"""

import re

from headway.train.config.recipe import load_recipe

from timing import headway
from training import train

BRIEF = ["--trainer.limit_val_batches=0", "--trainer.limit_test_batches=0", "--data.max_eval_dialogues=1"]
STEPS = 2

if __name__ == "__main__":
    print("| Recipe | Training tokens | Tokens/s | Minutes | Peak GiB | Estimated GiB |\n|---|---|---|---|---|---|")
    for name in ("adapt/small", "progression/small", "intent/small", "generator/small", "planner/small"):
        preview = headway("preview", name, *BRIEF).result
        tokens = int(re.search(r"train +\S+ +\S+ +(\S+)", preview)[1].replace(",", ""))
        tokens *= load_recipe(name).trainer.max_epochs
        run, estimate = train(name, *BRIEF, f"--trainer.max_steps={STEPS}"), re.search(r"about (\S+) GiB", preview)[1]
        rate = run.result["train_tokens"] / run.seconds
        print(
            f"| `{name}` | {tokens:,} | {rate:,.0f} | {tokens / rate / 60:.0f} | {run.memory:.1f} | {estimate} |",
            flush=True,
        )
