# accelerate launch --config_file zero2.yaml --num_processes N -m headway.train RECIPE
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
deepspeed_config:
  zero_stage: 2
  deepspeed_multinode_launcher: standard  # The others cannot start Headway on several nodes.
  offload_optimizer_device: none  # or cpu
mixed_precision: bf16
num_machines: 1
num_processes: 8
