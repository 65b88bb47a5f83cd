vars:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  dtype: bfloat16

jobs:
  sft:
    train:
      model: ${model}
      dataset: ../data/shell
      lora: true
      learning_rate: ${lr}
      max_steps: 16
      per_device_train_batch_size: 4
      eval_fraction: 0.15
    sweep: {lr: [1e-4, 3e-3]}
    select: eval_loss:min

  ship:
    export: {model: "${sft.best}", dtype: "${dtype}"}

  score:
    eval: {model: "${ship.output}", dataset: ../data/shell}
