"""train.py with RLOO in place of GRPO, and the fields of TRL's `RLOOConfig` in place of `GRPOConfig`'s.

accelerate launch recipes/rloo.py --config recipes/rloo.yaml --dataset_name tasks
"""

from functools import partial

import train
from trl import RLOOConfig, RLOOTrainer

if __name__ == "__main__":
    train.run(partial(train.main, make_trainer=RLOOTrainer), RLOOConfig)
