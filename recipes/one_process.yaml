# For `accelerate launch --config_file`: one process, on the first GPU if there is one.
compute_environment: LOCAL_MACHINE
distributed_type: "NO"
num_machines: 1
num_processes: 1
use_cpu: false
