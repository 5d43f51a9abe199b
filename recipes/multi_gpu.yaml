# For `accelerate launch --config_file`: a copy of the policy on each GPU of one host. --num_processes sets how many.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 8
main_process_ip: 127.0.0.1
use_cpu: false
